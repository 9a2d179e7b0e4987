// All that one GPU thread does: one path through a whole block. It is plain C++, so a CPU can test it.
#pragma once
#include "batch.h"

// A block of threads is one warp, which spreads a few thousand paths over all of a card's multiprocessors.
constexpr size_t kThreads = 32;

// A warp's policies, rewards and Q-values. Entries run across its threads, so no two threads meet in a bank.
struct Stage {
  Real rewards[kPairs][kThreads], q_values[kPairs][kThreads];
  int32_t policy[kPairs][kThreads];
};
// What every card gives a block without being asked. Larger tables stay in global memory, behind its caches.
constexpr bool kStaged = kPairs * kThreads * (2 * sizeof(Real) + sizeof(uint32_t)) <= 48 * 1024;

template <bool Learns, size_t Stride>
INLINE void walk_path(const Batch& batch, size_t lane, const Tables<Stride>& tables) {
  // A warp may have its multiprocessor to itself, so only work on several steps' noise can fill the waits.
  constexpr uint32_t kAhead = 4;
  const Seed seed = *batch.seeds[lane];
  const Constants constants = *batch.constants[lane];
  const uint32_t first = uint32_t(batch.span[0]) + 1, steps = batch.steps();
  uint32_t state = tables.in_range(batch.states[lane]);
  for (uint32_t done = 0; done < steps; done += kAhead) {
    uint32_t x[kAhead], y[kAhead];
    Real sizes[kAhead];
    UNROLL for (uint32_t i = 0; i < kAhead; ++i) {
      x[i] = seed.episode, y[i] = first + done + i;
      sizes[i] = Learns ? capped(uncapped_step_size(constants, y[i])) : 0;
      UNROLL for (int group = 0; group <= kGroups; ++group) {
        uint32_t for_x, for_y;
        group_key(seed.key0, seed.key1, group, for_x, for_y);
        x[i] += for_x, y[i] += for_y;
        if (group < kGroups) four_rounds(group, x[i], y[i]);
      }
    }
    UNROLL for (uint32_t i = 0; i < kAhead; ++i) {
      if (done + i >= steps) break;
      const uint32_t pair = tables.choose(state, int32_t(x[i] >> kUnusedBits));
      const uint32_t move = tables.move(pair, int32_t(y[i] >> kUnusedBits));
      state = tables.arrive(pair, move);
      if (Learns) tables.learn(pair, state, sizes[i], constants.discount);
      else if (batch.trail.data) batch.trail[lane][done + i] = move;
    }
  }
  batch.states[lane] = state;
}

template <bool Learns>
INLINE void run_thread(const Batch& batch, size_t lane, size_t thread, Stage* stage) {
  const Tables<> own = batch.tables(lane);
  if constexpr (kStaged) {
    // Staging reads each entry once, which a short block would not.
    if (batch.steps() > kPairs) {
      for (size_t pair = 0; pair < kPairs; ++pair) {
        stage->policy[pair][thread] = own.policy[pair];
        if (Learns) stage->rewards[pair][thread] = own.rewards[pair], stage->q_values[pair][thread] = own.q_values[pair];
      }
      walk_path<Learns, kThreads>(batch, lane,
                                  {own.move_thresholds, own.arrivals, own.counts, *stage->policy + thread,
                                   *stage->rewards + thread, *stage->q_values + thread});
      for (size_t pair = 0; Learns && pair < kPairs; ++pair) own.q_values[pair] = stage->q_values[pair][thread];
      return;
    }
  }
  walk_path<Learns, 1>(batch, lane, own);
}
