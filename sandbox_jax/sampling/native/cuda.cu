// On a GPU a step's time is the length of its longest chain of loads, so each chain has a warp of its own. Helpers
// make the noise, the walker draws moves from it, and two more warps learn Q from those and count them. They work on
// three chunks of steps at once, and hand them on at one barrier. There is no host code: XLA launches this itself.
#define FOR_GPU
#include "stage.h"

enum : uint32_t { kWalker, kLearner, kCounter, kFirstHelper, kHelpers = 2, kThreads = (kFirstHelper + kHelpers) * kLanes };

using Chunk = Handover[kChunk][kLanes];

// A helper's share of a chunk whose first step is `first`.
INLINE void draw(Chunk& chunk, uint32_t lane, uint32_t helper, const Seed& seed, uint32_t first) {
  UNROLL for (uint32_t own = 0; own < kChunk / kHelpers; ++own) {
    const uint32_t i = own * kHelpers + helper;
    uint32_t x = seed.episode, y = first + i;
    UNROLL for (int group = 0; group <= kGroups; ++group) {
      uint32_t for_x, for_y;
      group_key(seed.key0, seed.key1, group, for_x, for_y);
      x += for_x, y += for_y;
      if (group < kGroups) four_rounds(group, x, y);
    }
    chunk[i][lane] = {x >> kUnusedBits, y >> kUnusedBits};
  }
}

// It walks past the last step too, which nobody reads. That keeps every test out of its chain.
template <class LaneTables>
INLINE uint32_t walk(Chunk& chunk, uint32_t lane, const LaneTables& tables, uint32_t state) {
  Handover draws[kChunk];
  UNROLL for (uint32_t i = 0; i < kChunk; ++i) draws[i] = chunk[i][lane];
  UNROLL for (uint32_t i = 0; i < kChunk; ++i) {
    const uint32_t pair = tables.choose(state, int32_t(draws[i].first));
    const uint32_t move = tables.move(pair, int32_t(draws[i].second));
    state = tables.arrival(pair, move);
    chunk[i][lane] = {move, state};
  }
  return state;
}

// Calls each(i, move, next state) for a chunk's first `count` steps.
template <class Each>
INLINE void over_steps(const Chunk& chunk, uint32_t lane, uint32_t count, Each each) {
  if (count >= kChunk) {
    Handover steps[kChunk];
    UNROLL for (uint32_t i = 0; i < kChunk; ++i) steps[i] = chunk[i][lane];
    UNROLL for (uint32_t i = 0; i < kChunk; ++i) each(i, steps[i].first, steps[i].second);
  } else {
    for (uint32_t i = 0; i < count; ++i) each(i, chunk[i][lane].first, chunk[i][lane].second);
  }
}

INLINE void run_block(const Batch& batch, Stage& stage, uint32_t block, uint32_t thread) {
  const size_t first_lane = size_t(block) * kLanes, left = batch.lanes - first_lane;
  const Crew crew = {first_lane, left < kLanes ? uint32_t(left) : kLanes, thread, kThreads};
  const uint32_t role = thread / kLanes, lane = thread % kLanes;
  // Lanes past the batch's end only meet the barriers.
  const bool is_live = lane < crew.lanes;
  const size_t path = first_lane + (is_live ? lane : 0);

  const Seed seed = *batch.seeds[path];
  const Constants constants = *batch.constants[path];
  const auto near = tables_of<kStagesKernel>(stage, batch.tables(path), lane);
  const auto far = tables_of<false>(stage, batch.tables(path), lane);
  uint32_t* const counts = batch.counts + path * kMoves;
  const uint32_t first = uint32_t(batch.span[0]) + 1, steps = batch.steps(), chunks = (steps + kChunk - 1) / kChunk;
  uint32_t state = far.in_range(batch.states[path]);

  crew.fill(stage, batch);
  // Each warp lags by so many turns. Before its first, the unsigned count of its chunks wraps.
  const uint32_t lag = role >= kFirstHelper ? 0 : role == kWalker ? 1 : 2;
  for (uint32_t turn = 0, slot = 0; turn < chunks + kTurns - 1; ++turn) {
    if (const uint32_t done = (turn - lag) * kChunk; is_live && turn - lag < chunks) {
      Chunk& chunk = stage.ring[slot];
      slot = slot + 1 == kTurns ? 0 : slot + 1;
      if (role == kWalker) {
        state = has_staged_kernel(batch) ? walk(chunk, lane, near, state) : walk(chunk, lane, far, state);
      } else if (role >= kFirstHelper) {
        draw(chunk, lane, role - kFirstHelper, seed, first + done);
      } else if (role == kCounter) {
        over_steps(chunk, lane, steps - done, [&](uint32_t, uint32_t move, uint32_t next_state) {
          // No other thread has these counts, but an atomic sum does not wait for memory.
          if (!kStagesCounts || !++stage.count(lane, move)) atomicAdd(counts + move, kStagesCounts ? 256u : 1u);
          state = next_state;
        });
      } else if (batch.q_values) {
        over_steps(chunk, lane, steps - done, [&](uint32_t i, uint32_t move, uint32_t next_state) {
          far.learn(move / SLOTS, next_state, capped(uncapped_step_size(constants, first + done + i)), constants.discount);
        });
      }
      for (uint32_t i = 0; role == kLearner && batch.trail.data && i < kChunk && done + i < steps; ++i)
        batch.trail[path][done + i] = chunk[i][lane].first;
    }
    __syncthreads();
  }
  crew.empty(stage, batch);
  if (is_live && role == kCounter) batch.states[path] = state;
}

// cuda.py reads these from the compiled code.
extern "C" {
__device__ uint32_t block_lanes = kLanes, block_threads = kThreads, block_bytes = sizeof(Stage);
}

// The inputs in the order of batch.h; the outputs, once as XLA's operands; the extents; and the outputs themselves.
// Three blocks run at once, as in cuda.py. Not told so, the assembler spills registers to make room for more.
extern "C" __global__ void __launch_bounds__(kThreads, 3)
    rollout(const int32_t* span, const Seed* seeds, const Constants* constants, const int32_t* move_thresholds,
            const uint32_t* arrivals, const int32_t* policy, const Real* rewards, void*, void*, void*, void*,
            const Extent* extents, uint32_t* states, uint32_t* counts, Real* q_values, uint32_t* trail) {
  extern __shared__ Stage shared[];
  auto differs = [&](int which) { return extents[which].lanes > 1; };
  const uint32_t room = extents[kTrail].words_per_lane;
  const Batch batch = {extents[kStates].lanes,
                       span,
                       {seeds, differs(kSeeds)},
                       {constants, differs(kConstants)},
                       {move_thresholds, differs(kMoveThresholds) ? kMoves : 0},
                       {arrivals, !DENSE && differs(kArrivals) ? kMoves : 0},
                       policy,
                       rewards,
                       states,
                       counts,
                       extents[kQValues].words_per_lane ? q_values : nullptr,
                       {room ? trail : nullptr, room}};
  run_block(batch, *shared, blockIdx.x, threadIdx.x);
}
