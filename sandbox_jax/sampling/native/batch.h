// The paths of one call, on either device.
#pragma once

#include "call.h"
#include "step.h"

struct Seed {
  uint32_t key0, key1, episode;
};

template <class Entry>
struct PerLane {
  Entry* data;
  size_t stride;  // 0 if all lanes share one
  INLINE Entry* operator[](size_t lane) const { return data + lane * stride; }
};

// The buffers of a game with tables. Those from kStates on are updated in place.
enum { kSpan, kSeeds, kConstants, kMoveThresholds, kArrivals, kPolicy, kRewards, kInputs };
enum { kStates = kInputs, kCounts, kQValues, kTrail, kBuffers };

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
    return {move_thresholds[lane], arrivals[lane], policy + lane * kPairs, rewards + lane * kPairs,
            q_values ? q_values + lane * kPairs : nullptr};
  }
};
