// On the CPU, eight paths or agents take each step side by side, in vectors. Noise is drawn four vectors at a time, since
// the generator's rounds wait for each other: for four steps of eight paths, or for 32 of a path that is alone.
constexpr int kWidth = 8, kDrawn = 4 * kWidth;
#define LANES(count) for (int lane = 0; lane < count; ++lane)
#define IN_TURN LANES(kWidth)
#define SIDE_BY_SIDE _Pragma("omp simd") LANES(kWidth)
#define WIDE static __attribute__((noinline))
#define LARGE static thread_local
#include <memory>

#include "simulation.h"
#include "step_sizes.h"

namespace {

// With fewer paths than this, lanes that idle cost more than the others gain.
constexpr size_t kFewestSideBySide = 3;

// All that a thread works on.
struct Bench {
  alignas(64) Clocks clocks;
  alignas(64) Agents agents;
  alignas(64) Noise noise;
  Model model;
  Real step_sizes[kWidth][kChunk];
  Memo memo;
  // Whether the memo has a row for each pair of each path. Otherwise each lane prepares its own at every step.
  bool is_prepared;

  void begin(const Buffer* buffers, size_t first, int count, size_t steps) {
    model.aim(buffers, first, count);
    is_prepared = kHasMemo && steps > kPairs;
    // Each lane takes a path; or if there is only one, a pair.
    const uint32_t stride = count == 1 ? kWidth : 1;
    for (uint32_t start = 0; is_prepared && start < kPairs; start += stride) {
      IN_TURN {
        const uint32_t pair = minimum(start + lane % stride, uint32_t(kPairs - 1));
        place(agents, lane, count == 1 ? 0 : lane, pair / ACTIONS, int32_t(pair % ACTIONS));
      }
      prepare(model, agents, memo);
    }
  }

  INLINE void place(Agents& some, int lane, int path, uint32_t state, int32_t action) const {
    some.states[lane] = int32_t(state), some.actions[lane] = action;
    if (kHasMemo) some.rows[lane] = is_prepared ? int32_t(path * kPairs + state * ACTIONS) + action : lane;
  }

  INLINE void step_side_by_side(int shift) {
    if (kHasMemo && !is_prepared) prepare(model, agents, memo);
    move(model, noise, shift, memo, agents);
  }

  void make_sizes(const Walk& walk, size_t first, int count, uint32_t done) {
    const uint32_t steps = minimum(walk.steps - done, kChunk);
    for (int lane = 0; walk.q_values.data && lane < count; ++lane) {
      if (lane && !walk.constants.stride) memcpy(step_sizes[lane], step_sizes[0], sizeof step_sizes[0]);
      else make_step_sizes(*walk.constants[first + lane], walk.first_step + done, steps, step_sizes[lane]);
    }
  }

  // Lanes past `count` repeat the last path, and are not noted.
  template <bool IsFull>
  __attribute__((noinline)) void walk_side_by_side(const Walk walk, size_t first, int given) {
    const int count = IsFull ? kWidth : given;
    auto path = [&](int lane) { return first + minimum(lane % kWidth, count - 1); };
    uint32_t states[kWidth];
    Real discounts[kWidth];
    LANES(kDrawn) clocks.seed(lane, *walk.seeds[path(lane)]);
    IN_TURN {
      states[lane] = Tables<>::in_range(*walk.states[path(lane)]), discounts[lane] = walk.constants[path(lane)]->discount;
    }
    // Steps are noted a turn late, half before the next move and half after. The core does that while the move's
    // vectors are on their way in and out.
    Step steps[kWidth];
    auto note = [&](uint32_t done, int begin, int end) __attribute__((always_inline)) {
      if (!begin && done % kChunk == 0) make_sizes(walk, first, count, done);
      UNROLL for (int lane = begin; lane < end; ++lane)
        walk.note<true>(first + lane, done, steps[lane], step_sizes[lane][done % kChunk], discounts[lane]);
    };
    for (uint32_t done = 0; done < walk.steps; ++done) {
      const int shift = int(done * kWidth % kDrawn);
      if (!shift) {
        _Pragma("omp simd") LANES(kDrawn) clocks.steps[0][lane] = walk.first_step + done + uint32_t(lane / kWidth);
        draw(model, clocks, noise);
      }
      const int32_t* const draws = noise.action_draws[0] + shift;
      UNROLL IN_TURN {
        const int own = minimum(lane, count - 1);
        place(agents, lane, lane, states[own], walk.action<true>(first + own, states[own], draws[own]));
      }
      if (done) note(done - 1, 0, count / 2);
      step_side_by_side(shift);
      if (done) note(done - 1, count / 2, count);
      UNROLL LANES(count) {
        steps[lane] = walk.checked(first + lane, done, states[lane], agents.actions[lane], agents.next_states[lane], agents.rewards[lane]);
        states[lane] = steps[lane].next_state;
      }
    }
    if (walk.steps) note(walk.steps - 1, 0, count);
    LANES(count) *walk.states[first + lane] = states[lane];
  }

  __attribute__((noinline)) void walk_alone(const Walk walk, size_t path) {
    LANES(kDrawn) clocks.seed(lane, *walk.seeds[path]);
    const Real discount = walk.constants[path]->discount;
    uint32_t state = Tables<>::in_range(*walk.states[path]);
    for (uint32_t done = 0; done < walk.steps; ++done) {
      if (done % kChunk == 0) make_sizes(walk, path, 1, done);
      const int shift = int(done % kDrawn);
      if (!shift) {
        _Pragma("omp simd") LANES(kDrawn) clocks.steps[0][lane] = walk.first_step + done + uint32_t(lane);
        draw(model, clocks, noise);
      }
      Agents one;
      place(one, 0, 0, state, walk.action<false>(path, state, noise.action_draws[0][shift]));
      if (kHasMemo && !is_prepared) prepare(model, one, memo, 0);
      move(model, noise, shift, memo, one, 0);
      const Step step = walk.checked(path, done, state, one.actions[0], one.next_states[0], one.rewards[0]);
      walk.note<false>(path, done, step, step_sizes[0][done % kChunk], discount);
      state = step.next_state;
    }
    *walk.states[path] = state;
  }
};

bool walk_paths(const Buffer* buffers, Bench& bench) {
  Walk walk;
  if (!walk.read(buffers)) return false;
  for (size_t first = 0, count; first < walk.lanes; first += count) {
    count = walk.lanes - first < kFewestSideBySide ? 1 : minimum(walk.lanes - first, size_t(kWidth));
    bench.begin(buffers, first, int(count), walk.steps);
    if (count == 1) bench.walk_alone(walk, first);
    else if (count == kWidth) bench.walk_side_by_side<true>(walk, first, kWidth);
    else bench.walk_side_by_side<false>(walk, first, int(count));
  }
  return true;
}

// The other kind of call: one step of each agent of several crowds. The states become the next ones, unchecked.
enum { kTime, kCrowdKeys, kCrowdActions, kCrowdStates = kFirstTable + kTables, kCrowdRewards, kCrowdBuffers };

bool step_crowds(const Buffer* buffers, Bench& bench) {
  Reader reader = {buffers, buffers[kCrowdStates].lanes};
  const size_t size = reader.lanes ? buffers[kCrowdStates].bytes / reader.lanes / sizeof(int32_t) : 0;
  PerLane<const uint32_t> time, keys, actions;
  PerLane<uint32_t> states;
  PerLane<Real> rewards;
  reader.read_tables();
  reader.read(time, kTime, 1, true);
  reader.read(keys, kCrowdKeys, 2, true);
  reader.read(actions, kCrowdActions, size, true);
  reader.read(states, kCrowdStates, size);
  reader.read(rewards, kCrowdRewards, size);
  for (size_t crowd = 0; reader.fits && crowd < reader.lanes; ++crowd) {
    bench.begin(buffers, crowd, 1, size);
    LANES(kDrawn) bench.clocks.seed(lane, {keys[crowd][0], keys[crowd][1], 0}), bench.clocks.steps[0][lane] = *time[crowd];
    auto step = [&](size_t first, int count) __attribute__((always_inline)) {
      const int shift = int(first % kDrawn);
      if (!shift) {
        _Pragma("omp simd") LANES(kDrawn) bench.clocks.episodes[0][lane] = uint32_t(first) + uint32_t(lane);
        draw(bench.model, bench.clocks, bench.noise);
      }
      // Lanes past the crowd's end repeat its last agent.
      SIDE_BY_SIDE {
        const size_t agent = first + (count == kWidth ? lane : minimum(lane, count - 1));
        const uint32_t action = minimum(actions[crowd][agent], uint32_t(ACTIONS - 1));
        bench.place(bench.agents, lane, 0, Tables<>::in_range(states[crowd][agent]), int32_t(action));
      }
      bench.step_side_by_side(shift);
      memcpy(states[crowd] + first, bench.agents.next_states, count * sizeof(int32_t));
      memcpy(rewards[crowd] + first, bench.agents.rewards, count * sizeof(Real));
    };
    for (size_t first = 0; first + kWidth <= size; first += kWidth) step(first, kWidth);
    if (const size_t rest = size % kWidth) step(size - rest, int(rest));
  }
  return reader.fits;
}

}  // namespace

const char* run(const Buffer* buffers, size_t count) {
  // On the heap, since each use of a thread's own variable would cost a call.
  static thread_local const std::unique_ptr<Bench> own(new Bench);
  Bench& bench = *own;
  const bool fits = count == kWalkBuffers ? walk_paths(buffers, bench) : count == kCrowdBuffers && step_crowds(buffers, bench);
  return fits ? nullptr : "The simulator's kernel got arrays of other sizes than it was built for.";
}
