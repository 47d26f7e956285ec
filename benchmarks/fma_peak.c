/* Prints the float32 multiply-adds per second that one core reaches with nothing else to do. */
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
enum { BYTES = 64 };
#elif defined(__AVX__)
enum { BYTES = 32 };
#else
enum { BYTES = 16 };
#endif
enum { CHAINS = 12, STEPS = 1 << 22, TRIALS = 41 };
typedef float vector __attribute__((vector_size(BYTES)));

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void) {
  volatile float unknown = 0.5f;
  for (int trial = 0; trial < TRIALS; ++trial) {
    vector sums[CHAINS];
    const vector factor = (vector){0} + unknown;
    for (int k = 0; k < CHAINS; ++k) sums[k] = factor + (float)k;
    const double start = now();
    for (int step = 0; step < STEPS; ++step) {
#pragma GCC unroll 12
      for (int k = 0; k < CHAINS; ++k) sums[k] = sums[k] * factor + factor;
    }
    for (int k = 1; k < CHAINS; ++k) sums[0] += sums[k];
    unknown = sums[0][0] * 0 + 0.5f;
    printf("%g\n", (double)STEPS * CHAINS * (BYTES / sizeof(float)) / (now() - start));
  }
}
