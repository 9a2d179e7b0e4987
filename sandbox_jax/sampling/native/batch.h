// A call's buffers as the paths of a batch, once their sizes have been checked against the build's.
#pragma once
#include <cmath>

#include "call.h"
#include "step.h"

struct Seed {
  uint32_t key0, key1, episode;
};

// ρ, and c and ν of the step size min(1, c (t + 1)^−ν).
struct Constants {
  Real discount, scale, decay;
};

INLINE Real uncapped_step_size(const Constants& constants, uint32_t t) {
  return constants.scale * std::exp2(-constants.decay * std::log2(Real(t) + 1));
}

INLINE Real capped(Real step_size) { return step_size > 1 ? 1 : step_size; }

template <class Entry>
struct PerLane {
  Entry* data;
  size_t stride;  // 0 if all lanes share one
  INLINE Entry* operator[](size_t lane) const { return data + lane * stride; }
};

struct Batch {
  size_t lanes;
  const int32_t* span;  // The steps done in this episode, and the steps to take.
  PerLane<const Seed> seeds;
  PerLane<const Constants> constants;
  PerLane<const int32_t> move_thresholds;
  PerLane<const uint32_t> arrivals;
  const int32_t* policy;
  const Real* rewards;
  uint32_t *states, *counts;
  Real* q_values;           // Null if Q is not to be learned.
  PerLane<uint32_t> trail;  // Each step's move; null if those are not wanted.

  INLINE uint32_t steps() const {
    const uint32_t steps = span[1] < 0 ? 0 : span[1];
    return trail.data && trail.stride < steps ? uint32_t(trail.stride) : steps;
  }

  INLINE Tables<> tables(size_t lane) const {
    return {move_thresholds[lane],  arrivals[lane],          counts + lane * kMoves,
            policy + lane * kPairs, rewards + lane * kPairs, q_values ? q_values + lane * kPairs : nullptr};
  }
};

// Returns null, or why the buffers make no batch.
inline const char* read_batch(const Buffer (&buffers)[kBuffers], Batch& batch) {
  const size_t lanes = batch.lanes = buffers[kStates].lanes;
  bool fits = true;
  auto own = [&](auto*& data, int which, size_t entries) {
    fits &= buffers[which].bytes == lanes * entries * sizeof(*data);
    data = entries ? static_cast<decltype(+data)>(buffers[which].data) : nullptr;
  };
  auto maybe_shared = [&](auto& table, int which, size_t entries) {
    table.stride = buffers[which].lanes == 1 ? 0 : entries;
    fits &= buffers[which].bytes == (table.stride ? lanes : 1) * entries * sizeof(*table.data);
    table.data = static_cast<decltype(table.data)>(buffers[which].data);
  };
  fits &= buffers[kSpan].bytes == 2 * sizeof(int32_t);
  batch.span = static_cast<const int32_t*>(buffers[kSpan].data);
  maybe_shared(batch.seeds, kSeeds, 1);
  maybe_shared(batch.constants, kConstants, 1);
  maybe_shared(batch.move_thresholds, kMoveThresholds, kMoves);
  maybe_shared(batch.arrivals, kArrivals, DENSE ? 0 : kMoves);
  own(batch.policy, kPolicy, kPairs);
  own(batch.rewards, kRewards, kPairs);
  own(batch.states, kStates, 1);
  own(batch.counts, kCounts, kMoves);
  own(batch.q_values, kQValues, buffers[kQValues].bytes ? kPairs : 0);
  batch.trail.stride = lanes ? buffers[kTrail].bytes / lanes / sizeof(uint32_t) : 0;
  own(batch.trail.data, kTrail, batch.trail.stride);
  fits &= !(batch.q_values && batch.trail.data);
  return fits ? nullptr : "The rollout kernel got arrays of other sizes than it was built for.";
}
