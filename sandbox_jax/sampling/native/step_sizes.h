// Q-learning's step sizes on the CPU, a chunk of steps at a time.
#pragma once
#include "step.h"

constexpr uint32_t kChunk = 128;

// min(1, c (t + 1)^−ν) for `count` steps t from `first`.
static __attribute__((noinline)) void make_step_sizes(const Constants& constants, uint32_t first, uint32_t count, Real* sizes) {
  const Real base = Real(first) + 1, decay = constants.decay;
  // Late in an episode, five terms of the series of (1 + x)^−ν are exact in float32, and far cheaper than a power.
  if (decay == 0 || (sizeof(Real) == 4 && base > 24 * kChunk * (decay > 1 ? decay : 1))) {
    const Real size = uncapped_step_size(constants, first), unit = 1 / base;
    const Real a = -decay, b = a * (a - 1) / 2, c = b * (a - 2) / 3, d = c * (a - 3) / 4;
    for (int i = 0; i < int(kChunk); ++i) {
      const Real x = Real(i) * unit;
      sizes[i] = capped(size * (1 + x * (a + x * (b + x * (c + x * d)))));
    }
  } else {
    for (uint32_t i = 0; i < count; ++i) sizes[i] = capped(uncapped_step_size(constants, first + i));
  }
}
