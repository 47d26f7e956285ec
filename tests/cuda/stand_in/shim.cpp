// The fibres, and the twins of the instructions that a whole warp takes part in.
//
// makecontext starts a fibre. After that _longjmp switches, because swapcontext makes a system
// call.
#undef _FORTIFY_SOURCE
#define SHIM_HAS_CMATH
#include "shim.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

shim::Index threadIdx, blockIdx, gridDim;

namespace {

constexpr int kMostThreads = 1024, kStackBytes = 2 << 20;

enum class State { Unborn, Runs, WaitsForWarp, WaitsForBlock, Done };
struct Fibre {
  jmp_buf place;
  State state;
  int exchanges;
} fibres[kMostThreads];

shim::Gift gifts[2][kMostThreads];  // a lane may hand in the next while others still read the last
jmp_buf scheduler;
const shim::Entry* kernel;
void* const* kernel_parameters;

void wait(State state) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.state = state;
  if (!_setjmp(fibre.place)) _longjmp(scheduler, 1);
}

void fibre_main() {
  for (;;) {
    wait(State::Done);
    kernel->call(kernel_parameters);
  }
}

__attribute__((noinline)) void resume(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibres[thread].state != State::Unborn) _longjmp(fibres[thread].place, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(kStackBytes), 0, kStackBytes};
  makecontext(&context, fibre_main, 0);
  setcontext(&context);
}

// Runs a warp to its end or to the block's barrier, and says whether it was the barrier. Warps thus
// drift apart as far as they may.
bool run_warp(int first) {
  const auto is_at_shuffle = [](int t) { return fibres[t].state == State::WaitsForWarp; };
  do {
    for (int t = first; t < first + 32; ++t)
      if (fibres[t].state != State::Done) resume(t);
    for (int t = first; t < first + 32; ++t) {
      if (is_at_shuffle(t) == is_at_shuffle(first)) continue;
      fprintf(stderr, "block %u: not all lanes reach a shuffle\n", blockIdx.x);
      abort();
    }
  } while (is_at_shuffle(first));
  return fibres[first].state == State::WaitsForBlock;
}

// Where the fragments of an `mma` lie in their matrix, by columns. Value v of lane l is entry
// strides · (l % 4, l / 4, v % 2, v / 2).
//
// The kernels follow the figures of the PTX manual. These numbers are from a second source, the
// MMA_Traits of SM80_16x8x8_F32TF32TF32F32_TN and SM80_8x8x4_F64F64F64F64_TN in NVIDIA's CUTLASS
// 4.2. So a mistake in either would show. B is stored as its transpose.
struct Strides {
  int of[4];
  int operator()(int lane, int v) const {
    return of[0] * (lane % 4) + of[1] * (lane / 4) + of[2] * (v % 2) + of[3] * (v / 2);
  }
};
constexpr Strides kTf32A{{16, 1, 8, 64}}, kTf32B{{8, 1, 32, 0}}, kTf32C{{32, 1, 16, 8}};
constexpr Strides kFloat64AB{{8, 1, 0, 0}}, kFloat64C{{16, 1, 8, 0}};

// The operands of the warp that runs. Its lanes resume in order, so the first assembles them.
double a_matrix[16 * 8], b_matrix[8 * 8];

double tf32(unsigned word) { return __uint_as_float(word & 0xffffe000u); }

}  // namespace

const shim::Gift* shim::exchange(const void* data, int size) {
  const int thread = threadIdx.x;
  Gift* all = gifts[fibres[thread].exchanges++ % 2];
  memcpy(all + thread, data, size);
  wait(State::WaitsForWarp);
  return all + thread / 32 * 32;
}

void shim::run(const Entry& entry, void* const* parameters, unsigned blocks, unsigned threads) {
  kernel = &entry;
  kernel_parameters = parameters;
  gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned t = 0; t < threads; ++t) {
      if (fibres[t].state == State::Unborn) resume(t);
      fibres[t].state = State::Runs;
      fibres[t].exchanges = 0;
    }
    for (bool waiting = true; waiting;) {
      waiting = false;
      for (unsigned first = 0; first < threads; first += 32) waiting |= run_warp(first);
    }
  }
}

void __syncthreads() { wait(State::WaitsForBlock); }

unsigned __ballot_sync(unsigned, bool vote) {
  const shim::Gift* all = shim::exchange(&vote, sizeof vote);
  unsigned mask = 0;
  for (int lane = 0; lane < 32; ++lane) mask |= unsigned(shim::bits<bool>(all[lane])) << lane;
  return mask;
}

// A real tensor core truncates its sums, so this one rounds them towards zero.
void mma_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  struct Fragments {
    unsigned a[4], b[2];
  } own = {{a[0], a[1], a[2], a[3]}, {b0, b1}};
  const shim::Gift* all = shim::exchange(&own, sizeof own);
  const int lane = threadIdx.x % 32;
  for (int other = 0; lane == 0 && other < 32; ++other) {
    const auto given = shim::bits<Fragments>(all[other]);
    for (int v = 0; v < 4; ++v) a_matrix[kTf32A(other, v)] = tf32(given.a[v]);
    for (int v = 0; v < 2; ++v) b_matrix[kTf32B(other, v)] = tf32(given.b[v]);
  }
  for (int v = 0; v < 4; ++v) {
    const int m = kTf32C(lane, v) % 16, n = kTf32C(lane, v) / 16;
    double sum = c[v];
    for (int k = 0; k < 8; ++k) sum += a_matrix[m + 16 * k] * b_matrix[n + 8 * k];
    c[v] = float(shim::bits<double>(shim::bits<unsigned long long>(sum) >> 29 << 29));
  }
}

void mma_f64(double& c0, double& c1, double a, double b) {
  struct Fragments {
    double a, b;
  } own = {a, b};
  const shim::Gift* all = shim::exchange(&own, sizeof own);
  const int lane = threadIdx.x % 32;
  for (int other = 0; lane == 0 && other < 32; ++other) {
    a_matrix[kFloat64AB(other, 0)] = shim::bits<Fragments>(all[other]).a;
    b_matrix[kFloat64AB(other, 0)] = shim::bits<Fragments>(all[other]).b;
  }
  for (int v = 0; v < 2; ++v) {
    const int m = kFloat64C(lane, v) % 8, n = kFloat64C(lane, v) / 8;
    for (int k = 0; k < 4; ++k) (v ? c1 : c0) += a_matrix[m + 8 * k] * b_matrix[n + 8 * k];
  }
}
