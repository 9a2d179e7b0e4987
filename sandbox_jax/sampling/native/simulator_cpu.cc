// On the CPU, eight paths or agents take each step side by side, in vectors. Noise is drawn two vectors at a time, since
// the generator's rounds wait for each other: for two steps of eight paths, or for sixteen of a path that is alone.
constexpr int kWidth = 8, kDrawn = 4 * kWidth;
#define LANES(count) for (int lane = 0; lane < count; ++lane)
#define IN_TURN LANES(kWidth)
#define SIDE_BY_SIDE _Pragma("omp simd") LANES(kWidth)
#define WIDE static __attribute__((noinline))
#define CONSTANT static const
#define LARGE static thread_local
#include "simulation.h"
#include "step_sizes.h"

namespace {

// With fewer paths than this, lanes that idle cost more than the others gain.
constexpr size_t kFewestSideBySide = 3;

struct Bench {
  alignas(64) Clocks clocks;
  alignas(64) Agents agents;
  alignas(64) Noise noise;
  Model model;
  Real step_sizes[kWidth][kChunk];

  void make_sizes(const Walk& walk, size_t first, int count, uint32_t done) {
    const uint32_t steps = minimum(walk.steps - done, kChunk);
    for (int lane = 0; walk.q_values.data && lane < count; ++lane) {
      if (lane && !walk.constants.stride) memcpy(step_sizes[lane], step_sizes[0], sizeof step_sizes[0]);
      else make_step_sizes(*walk.constants[first + lane], walk.first_step + done, steps, step_sizes[lane]);
    }
  }

  // Lanes past `count` repeat the last path, and are not noted.
  __attribute__((noinline)) void walk_side_by_side(const Walk walk, size_t first, int count) {
    auto path = [&](int lane) { return first + minimum(lane % kWidth, count - 1); };
    Real discounts[kWidth];
    LANES(kDrawn) clocks.seed(lane, *walk.seeds[path(lane)]);
    LANES(kWidth) {
      agents.states[lane] = int32_t(Tables<>::in_range(*walk.states[path(lane)]));
      discounts[lane] = walk.constants[path(lane)]->discount;
    }
    for (uint32_t done = 0; done < walk.steps; ++done) {
      if (done % kChunk == 0) make_sizes(walk, first, count, done);
      const int shift = int(done * kWidth % kDrawn);
      if (!shift) {
        _Pragma("omp simd") LANES(kDrawn) clocks.steps[lane] = walk.first_step + done + uint32_t(lane / kWidth);
        draw(model, clocks, noise);
      }
      const int32_t* const draws = noise.action_draws[0] + shift;
      LANES(count) agents.actions[lane] = walk.action<true>(first + lane, uint32_t(agents.states[lane]), draws[lane]);
      for (int lane = count; lane < kWidth; ++lane)
        agents.states[lane] = agents.states[count - 1], agents.actions[lane] = agents.actions[count - 1];
      move(model, noise, shift, agents);
      LANES(count) {
        agents.states[lane] = int32_t(walk.note<true>(first + lane, done, uint32_t(agents.states[lane]), agents.actions[lane],
                                                      agents.next_states[lane], agents.rewards[lane],
                                                      step_sizes[lane][done % kChunk], discounts[lane]));
      }
    }
    LANES(count) *walk.states[first + lane] = uint32_t(agents.states[lane]);
  }

  __attribute__((noinline)) void walk_alone(const Walk walk, size_t path) {
    LANES(kDrawn) clocks.seed(lane, *walk.seeds[path]);
    const Real discount = walk.constants[path]->discount;
    uint32_t state = Tables<>::in_range(*walk.states[path]);
    for (uint32_t done = 0; done < walk.steps; ++done) {
      if (done % kChunk == 0) make_sizes(walk, path, 1, done);
      const int shift = int(done % kDrawn);
      if (!shift) {
        _Pragma("omp simd") LANES(kDrawn) clocks.steps[lane] = walk.first_step + done + uint32_t(lane);
        draw(model, clocks, noise);
      }
      Agents one;
      one.states[0] = int32_t(state), one.actions[0] = walk.action<false>(path, state, noise.action_draws[0][shift]);
      move(model, noise, shift, one, 0);
      state = walk.note<false>(path, done, state, one.actions[0], one.next_states[0], one.rewards[0],
                               step_sizes[0][done % kChunk], discount);
    }
    *walk.states[path] = state;
  }
};

bool walk_paths(const Buffer* buffers, Bench& bench) {
  Walk walk;
  if (!walk.read(buffers)) return false;
  for (size_t first = 0, count; first < walk.lanes; first += count) {
    count = walk.lanes - first < kFewestSideBySide ? 1 : minimum(walk.lanes - first, size_t(kWidth));
    bench.model.aim(buffers, first, int(count));
    if (count == 1) bench.walk_alone(walk, first);
    else bench.walk_side_by_side(walk, first, int(count));
  }
  return true;
}

// The other kind of call: one step of each agent of several crowds. The states become the next ones, unchecked.
enum { kTime, kCrowdKeys, kCrowdActions, kCrowdStates = kFirstTable + kTables, kCrowdRewards, kCrowdBuffers };

bool step_crowds(const Buffer* buffers, Bench& bench) {
  Reader reader = {buffers, buffers[kCrowdStates].lanes};
  const size_t size = reader.lanes ? buffers[kCrowdStates].bytes / reader.lanes / sizeof(int32_t) : 0;
  PerLane<const uint32_t> time, keys;
  PerLane<int32_t> actions, states;
  PerLane<Real> rewards;
  reader.read_tables();
  reader.read(time, kTime, 1, true);
  reader.read(keys, kCrowdKeys, 2, true);
  reader.read(actions, kCrowdActions, size, true);
  reader.read(states, kCrowdStates, size);
  reader.read(rewards, kCrowdRewards, size);
  Agents& agents = bench.agents;
  for (size_t crowd = 0; reader.fits && crowd < reader.lanes; ++crowd) {
    bench.model.aim(buffers, crowd, 1);
    LANES(kDrawn) bench.clocks.seed(lane, {keys[crowd][0], keys[crowd][1], 0}), bench.clocks.steps[lane] = *time[crowd];
    auto step = [&](size_t first, int count) __attribute__((always_inline)) {
      const int shift = int(first % kDrawn);
      if (!shift) {
        _Pragma("omp simd") LANES(kDrawn) bench.clocks.episodes[lane] = uint32_t(first) + uint32_t(lane);
        draw(bench.model, bench.clocks, bench.noise);
      }
      // Lanes past the crowd's end repeat its last agent.
      SIDE_BY_SIDE {
        const size_t agent = first + (count == kWidth ? lane : minimum(lane, count - 1));
        agents.states[lane] = states[crowd][agent], agents.actions[lane] = actions[crowd][agent];
      }
      move(bench.model, bench.noise, shift, agents);
      memcpy(states[crowd] + first, agents.next_states, count * sizeof(int32_t));
      memcpy(rewards[crowd] + first, agents.rewards, count * sizeof(Real));
    };
    for (size_t first = 0; first + kWidth <= size; first += kWidth) step(first, kWidth);
    if (const size_t rest = size % kWidth) step(size - rest, int(rest));
  }
  return reader.fits;
}

}  // namespace

const char* run(const Buffer* buffers, size_t count) {
  static thread_local Bench bench;
  const bool fits = count == kWalkBuffers ? walk_paths(buffers, bench) : count == kCrowdBuffers && step_crowds(buffers, bench);
  return fits ? nullptr : "The simulator's kernel got arrays of other sizes than it was built for.";
}
