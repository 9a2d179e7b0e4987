// On the CPU a step waits for the one before, so up to eight paths take each part of a step in turn, and the core
// overlaps them. Their noise is made between those parts, on the vector units that the steps leave idle.
#include <cstring>

#include "buffers.h"
#include "step_sizes.h"

namespace {

constexpr size_t kWidest = 8;
using Words = uint32_t __attribute__((vector_size(4 * kWidest)));

// Keeps the compiler from moving work across. It would join each path's parts into one long chain again.
INLINE void fence() { asm volatile("" ::: "memory"); }

// Threefry as an assembly line of vectors: one at each group of rounds, so that none waits for its own last round.
// A vector serves Width paths for kSteps steps.
template <size_t Width>
struct Noise {
  static constexpr uint32_t kSteps = kWidest / Width;
  Words keys[kGroups + 1][2];
  int32_t actions[kWidest], moves[kWidest];

  struct Line {
    Words x[kGroups], y[kGroups];
    uint32_t next_step;
  };

  __attribute__((noinline)) Line start(const Batch& batch, size_t first_lane, uint32_t first_step) {
    for (size_t slot = 0; slot < kWidest; ++slot) {
      const Seed seed = *batch.seeds[first_lane + slot % Width];
      for (int group = 0; group <= kGroups; ++group) {
        uint32_t for_x, for_y;
        group_key(seed.key0, seed.key1, group, for_x, for_y);
        keys[group][0][slot] = for_x + (group ? 0 : seed.episode);
        keys[group][1][slot] = for_y + (group ? 0 : uint32_t(slot / Width));
      }
    }
    Line line = {{}, {}, first_step};
    for (int turn = 0; turn < kGroups; ++turn) {
      UNROLL for (int group = kGroups - 1; group >= 0; --group) work(line, group);
    }
    deliver(line);
    return line;
  }

  // Passes the vector of the group before through this one. A turn of the line does so from the last to the first.
  INLINE void work(Line& line, int group) const {
    Words x = keys[group][0] + (group ? line.x[group - 1] : Words{});
    Words y = keys[group][1] + (group ? line.y[group - 1] : Words{} + line.next_step);
    four_rounds(group, x, y);
#ifdef __AVX2__
    asm volatile("" : "+x"(x), "+x"(y));
#endif
    line.x[group] = x, line.y[group] = y;
    line.next_step += group ? 0 : kSteps;
  }

  INLINE void deliver(const Line& line) {
    const Words x = (line.x[kGroups - 1] + keys[kGroups][0]) >> kUnusedBits;
    const Words y = (line.y[kGroups - 1] + keys[kGroups][1]) >> kUnusedBits;
    std::memcpy(actions, &x, sizeof x), std::memcpy(moves, &y, sizeof y);
  }
};

#define EACH_LANE UNROLL for (size_t lane = 0; lane < Width; ++lane)

template <size_t Width, bool Learns>
__attribute__((noinline)) void walk_lanes(const Batch& batch, size_t first_lane) {
  constexpr bool kCrowded = Width == kWidest;
  using LaneTables = Tables<kCrowded>;
  struct {
    Real discounts[Width];
    const int32_t* move_thresholds[Width];
    const uint32_t* arrivals[Width];
    uint32_t states[Width], pairs[Width], moves[Width];
  } held;
  // Eight paths' values cannot stay in registers, and the compiler does worse when it tries.
  if (kCrowded) asm volatile("" ::"r"(&held) : "memory");
  EACH_LANE {
    held.move_thresholds[lane] = batch.move_thresholds[first_lane + lane];
    held.arrivals[lane] = batch.arrivals[first_lane + lane];
    held.states[lane] = LaneTables::in_range(batch.states[first_lane + lane]);
    held.discounts[lane] = batch.constants[first_lane + lane]->discount;
  }
  // At fixed offsets from the first path's, the paths' own tables need no pointers of their own.
  const Tables<> first = batch.tables(first_lane);
  uint32_t* const counts = batch.counts + first_lane * kMoves;
  auto tables = [&](size_t lane) __attribute__((always_inline)) {
    return LaneTables{held.move_thresholds[lane], held.arrivals[lane], first.policy + lane * kPairs,
                      first.rewards + lane * kPairs, Learns ? first.q_values + lane * kPairs : nullptr};
  };

  const uint32_t first_step = uint32_t(batch.span[0]) + 1, steps = batch.steps();
  Noise<Width> noise;
  Real sizes[Width][kChunk];
  // A copy whose address no call has seen can live in registers.
  const auto started = noise.start(batch, first_lane, first_step);
  auto line = started;
  for (uint32_t done = 0; done < steps; done += kChunk) {
    const uint32_t count = steps - done < kChunk ? steps - done : kChunk;
    for (size_t lane = 0; Learns && lane < Width; ++lane) {
      if (Width > 1 && lane && !batch.constants.stride) std::memcpy(sizes[lane], sizes[0], sizeof sizes[0]);
      else make_step_sizes(*batch.constants[first_lane + lane], first_step + done, count, sizes[lane]);
    }
    for (size_t i = 0; i < count; ++i) {
      const size_t slot = i % noise.kSteps * Width;
      const bool turns = slot + Width == kWidest;
      EACH_LANE held.pairs[lane] = tables(lane).choose(held.states[lane], noise.actions[slot + lane]);
      fence();
      if (turns) noise.work(line, 4);
      EACH_LANE held.moves[lane] = tables(lane).move(held.pairs[lane], noise.moves[slot + lane]);
      fence();
      if (turns) noise.deliver(line), noise.work(line, 3), noise.work(line, 2);
      EACH_LANE {
        // The read comes first. After the count's write it would stall, if the two tables lay a multiple of 4 KiB apart.
        const size_t move = held.moves[lane];
        const uint32_t state = tables(lane).arrival(held.pairs[lane], move);
        ++counts[lane * kMoves + move];
        held.states[lane] = state;
      }
      fence();
      if (turns) noise.work(line, 1), noise.work(line, 0);
      if constexpr (Learns) {
        EACH_LANE tables(lane).learn(held.pairs[lane], held.states[lane], sizes[lane][i], held.discounts[lane]);
      }
      if (batch.trail.data) {
        EACH_LANE batch.trail[first_lane + lane][done + i] = held.moves[lane];
      }
      fence();
    }
  }
  EACH_LANE batch.states[first_lane + lane] = held.states[lane];
}

template <size_t Width, bool Learns>
void walk_from(const Batch& batch, size_t lane) {
  for (; lane + Width <= batch.lanes; lane += Width) walk_lanes<Width, Learns>(batch, lane);
  if constexpr (Width > 1) walk_from<Width / 2, Learns>(batch, lane);
}

}  // namespace

const char* run(const Buffer* buffers, size_t count) {
  Batch batch;
  if (const char* fault = read_batch(buffers, count, batch)) return fault;
  if (batch.q_values) walk_from<kWidest, true>(batch, 0);
  else walk_from<kWidest, false>(batch, 0);
  return nullptr;
}
