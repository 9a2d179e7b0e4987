// On a GPU each thread walks one path of a simulator. There is no host code: XLA launches this itself.
#define FOR_GPU
constexpr int kWidth = 1, kDrawn = 1;
#define LARGE
#include "simulation.h"

// One warp to a block spreads a few thousand paths over all multiprocessors.
constexpr uint32_t kThreads = 32;

// cuda.py reads these from the compiled code.
extern "C" {
__device__ uint32_t block_lanes = kThreads, block_threads = kThreads, block_bytes = 0;
}

#define PARAMETER(name, Entry, size, place) void *name,
#define ARGUMENT(name, Entry, size, place) name,

// The inputs in the order of simulation.h; the outputs, once as XLA's operands; the extents; and the outputs themselves.
extern "C" __global__ void __launch_bounds__(kThreads)
    rollout(void* span, void* seeds, void* constants, EACH_TABLE(PARAMETER) void* listed, void* policy, void*, void*, void*,
            void*, void*, void*, void*, void*, void*, const Extent* extents, void* states, void* met, void* counts,
            void* reward_sums, void* lost, void* q_values, void* trail_pairs, void* trail_states, void* trail_rewards) {
  void* const addresses[kWalkBuffers] = {span, seeds, constants, EACH_TABLE(ARGUMENT) listed, policy, states, met, counts,
                                         reward_sums, lost, q_values, trail_pairs, trail_states, trail_rewards};
  Buffer buffers[kWalkBuffers];
  UNROLL for (int i = 0; i < kWalkBuffers; ++i)
    buffers[i] = {addresses[i], extents[i].lanes, size_t(extents[i].lanes) * extents[i].words_per_lane * 4};

  const size_t path = size_t(blockIdx.x) * kThreads + threadIdx.x;
  Walk walk;
  if (!walk.read(buffers) || path >= walk.lanes) return;
  Model model;
  Clocks clocks;
  Agents agents;
  Noise noise;
  model.aim(buffers, path, 1);
  clocks.seed(0, *walk.seeds[path]);
  const Constants own = *walk.constants[path];
  uint32_t state = Tables<>::in_range(*walk.states[path]);
  for (uint32_t done = 0; done < walk.steps; ++done) {
    const uint32_t step = clocks.steps[0][0] = walk.first_step + done;
    draw(model, clocks, noise, 0);
    agents.states[0] = int32_t(state), agents.actions[0] = walk.action<false>(path, state, noise.action_draws[0][0]);
    move(model, noise, 0, Memo{}, agents, 0);
    const Step taken = walk.checked(path, done, state, agents.actions[0], agents.next_states[0], agents.rewards[0]);
    walk.note<false>(path, done, taken, capped(uncapped_step_size(own, step)), own.discount);
    state = taken.next_state;
  }
  *walk.states[path] = state;
}
