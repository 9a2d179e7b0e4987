// What a block of GPU threads keeps in shared memory. The build defines SHARED_BYTES, the room that it may take.
#pragma once

#include "batch.h"

// A block takes one path for each lane of a warp, which spreads a few thousand paths over all multiprocessors.
constexpr uint32_t kLanes = 32;
// The steps that one warp hands to the next at a time. A chunk is drawn for in one turn, walked in the next, and
// learned from and counted in the third.
constexpr uint32_t kChunk = 8, kTurns = 3;

// Rows are padded, so that each is read by aligned loads of up to 128 bits.
template <size_t Width>
constexpr size_t kPadded = Width <= 2 ? (Width ? Width : 1) : (Width + 3) / 4 * 4;
// A row's last threshold is never read.
constexpr size_t kRow = kPadded<ACTIONS>, kMoveRow = kPadded<SLOTS - 1>;

// A step's two draws; once it has been walked, its move and the state that it led to.
struct alignas(8) Handover {
  uint32_t first, second;
};

// Tables are staged in the order of what that gains, as far as there is room. The rest stay in global memory.
constexpr size_t kRingBytes = kTurns * kChunk * kLanes * sizeof(Handover);
constexpr size_t kOwnBytes = STATES * kLanes * kRow * (sizeof(int32_t) + 2 * sizeof(Real));
constexpr size_t kKernelBytes = 4 * (kPairs * kMoveRow + (DENSE ? 0 : kMoves));
constexpr size_t kCountBytes = (kMoves + 3) / 4 * 4 * kLanes;
// This much is left for alignment, and for the single rows that stand in for tables that are not staged.
constexpr size_t kRoom = SHARED_BYTES - kRingBytes - 256;
constexpr bool kStagesOwn = kOwnBytes <= kRoom;
constexpr bool kStagesKernel = kStagesOwn * kOwnBytes + kKernelBytes <= kRoom;
constexpr bool kStagesCounts = kStagesOwn && kOwnBytes + kStagesKernel * kKernelBytes + kCountBytes <= kRoom;

struct Stage {
  Handover ring[kTurns][kChunk][kLanes];
  // [S, lane, A]. With the lanes side by side, no two of a warp's loads of a short row meet in a bank.
  static constexpr size_t kOwn = kStagesOwn ? STATES * kLanes * kRow : 1;
  alignas(16) int32_t policy[kOwn];
  alignas(16) Real rewards[kOwn];
  alignas(16) Real q_values[kOwn];
  // Only if all paths share them.
  alignas(16) int32_t move_thresholds[kStagesKernel ? kPairs * kMoveRow : 1];
  uint32_t arrivals[kStagesKernel && !DENSE ? kMoves : 1];
  // The low bytes of the new counts. Whole ones would leave room for fewer paths.
  uint8_t counts[kStagesCounts ? kCountBytes : 1];

  INLINE uint8_t& count(uint32_t lane, uint32_t move) { return counts[(move / 4 * kLanes + lane) * 4 + move % 4]; }
};
static_assert(sizeof(Stage) <= SHARED_BYTES);

// A lane's tables, wherever they lie.
template <bool WithKernel>
INLINE auto tables_of(Stage& stage, const Tables<>& global, uint32_t lane) {
  Tables<false, kStagesOwn ? kLanes * kRow : ACTIONS, WithKernel ? kMoveRow : SLOTS> tables;
  tables.move_thresholds = WithKernel ? stage.move_thresholds : global.move_thresholds;
  tables.arrivals = WithKernel ? stage.arrivals : global.arrivals;
  tables.policy = kStagesOwn ? stage.policy + lane * kRow : global.policy;
  tables.rewards = kStagesOwn ? stage.rewards + lane * kRow : global.rewards;
  tables.q_values = kStagesOwn ? stage.q_values + lane * kRow : global.q_values;
  return tables;
}

INLINE bool has_staged_kernel(const Batch& batch) {
  return kStagesKernel && !batch.move_thresholds.stride && !batch.arrivals.stride;
}

// The paths of one block. Its `threads` share the copying, so that neighbours touch neighbouring entries.
struct Crew {
  size_t first_lane;
  uint32_t lanes, thread, threads;

  // Calls each(place in the stage, place in the batch) for every entry of the paths' tables [S, A].
  template <class Each>
  INLINE void over_own(Each each) const {
    for (uint32_t at = thread; kStagesOwn && at < lanes * kPairs; at += threads) {
      const uint32_t lane = at / uint32_t(kPairs), pair = at % uint32_t(kPairs);
      each((pair / ACTIONS * kLanes + lane) * kRow + pair % ACTIONS, first_lane * kPairs + at);
    }
  }

  INLINE void fill(Stage& stage, const Batch& batch) const {
    over_own([&](size_t staged, size_t global) {
      stage.policy[staged] = batch.policy[global];
      if (batch.q_values) stage.rewards[staged] = batch.rewards[global], stage.q_values[staged] = batch.q_values[global];
    });
    for (uint32_t move = thread; has_staged_kernel(batch) && move < kMoves; move += threads) {
      const uint32_t pair = move / SLOTS, slot = move % SLOTS;
      if (slot + 1 != SLOTS) stage.move_thresholds[pair * kMoveRow + slot] = batch.move_thresholds.data[move];
      if (!DENSE) stage.arrivals[move] = batch.arrivals.data[move];
    }
    for (uint32_t at = thread; at < sizeof stage.counts; at += threads) stage.counts[at] = 0;
  }

  INLINE void empty(Stage& stage, const Batch& batch) const {
    if (batch.q_values) over_own([&](size_t staged, size_t global) { batch.q_values[global] = stage.q_values[staged]; });
    for (uint32_t at = thread; kStagesCounts && at < lanes * kMoves; at += threads) {
      const uint32_t count = stage.count(at / uint32_t(kMoves), at % uint32_t(kMoves));
      if (count) atomicAdd(batch.counts + first_lane * kMoves + at, count);
    }
  }
};
