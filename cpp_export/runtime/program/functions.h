// What a program and the kernels that run it must agree on. Like cpu/kernels/kernels.h, which
// includes it, this header must hold no functions.
#pragma once

namespace grace {

// The functions that the primitive Function can apply to each number.
enum class FunctionKind { Affine, Power, Exp, Sin, Cos, Tanh, Sigmoid, Step, Sign, Clamp, Log };

// The coefficients of a spline in each interval. It is a quintic.
constexpr int kSplineTerms = 6;

}  // namespace grace
