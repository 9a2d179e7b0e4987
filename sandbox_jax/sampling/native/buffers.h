// A call's buffers as the paths of a batch, once their sizes have been checked against the build's.
#pragma once

#include "batch.h"

// Returns null, or why the buffers make no batch.
inline const char* read_batch(const Buffer* buffers, size_t count, Batch& batch) {
  if (count != kBuffers) return "The rollout kernel got the wrong number of arrays.";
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
  return fits ? nullptr : "The rollout kernel got arrays of other sizes than it was built for.";
}
