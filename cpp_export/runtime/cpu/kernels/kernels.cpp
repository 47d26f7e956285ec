// Compiled once for each instruction set, with GRACE_ISA and GRACE_VECTOR_BYTES defined.
#include "kernels.h"

#include "aggregate.h"
#include "amx.h"
#include "density.h"
#include "functions.h"
#include "harmonics.h"
#include "linear.h"
#include "outer.h"
#include "sparse.h"
#include "spline.h"

#define GRACE_JOIN(isa, suffix) isa##suffix
#define GRACE_SYMBOL(isa) GRACE_JOIN(isa, _kernels)
#define GRACE_QUOTE(isa) #isa
#define GRACE_NAME(isa) GRACE_QUOTE(isa)

namespace grace {
namespace {

template <class T>
constexpr Kernels<T> kKernels = {
    kLanes<T>,       kWidestPanel,        function<T>,           sparse<T, false>,
    sparse<T, true>, couple_broadcast<T>, couple_sum<T>,         linear<T>,
    outer<T>,        aggregate<T>,        aggregate_adjoints<T>, radial_adjoint<T>,
    spline<T>,       density<T>,          density_gradient<T>,
};

#ifdef GRACE_AMX
constexpr InstructionSet::SplitLinear kAmxLinear = split_linear<HardwareTiles>;
#else
constexpr InstructionSet::SplitLinear kAmxLinear = nullptr;
#endif

}  // namespace

extern const InstructionSet GRACE_SYMBOL(GRACE_ISA) = {GRACE_NAME(GRACE_ISA),
                                                       kKernels<float>,
                                                       kKernels<double>,
                                                       harmonics,
                                                       harmonic_sum,
                                                       kAmxLinear,
                                                       split_linear<EmulatedTiles>,
                                                       nullptr};

}  // namespace grace
