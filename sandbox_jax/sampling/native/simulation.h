// A simulator's paths, on either device. The build adds translated.h, which has the stages that stages.py describes,
// and tables.h, which lists what they read. The includer defines the lanes that are taken side by side: kWidth by
// `prepare` and `move`, and kDrawn, a multiple of that, by `draw`.
#pragma once
#include "arithmetic.h"
#include "batch.h"

// Without `static`, the loader would let all kernels in a process share the constants of the first.
#define ALONE static INLINE

template <class Entry, int32_t Size>
struct Table {
  // Side by side, the lanes' entries at one index make a vector.
  static constexpr bool kIsCopied = kWidth > 1 && Size <= 256;
  const Entry* data;
  int32_t origins[kDrawn];
  Entry copies[kIsCopied ? Size : 1][kDrawn];

  // Gives each kWidth lanes the table of a path: `count` from the `first`, and then the last of those again.
  INLINE void aim(const Buffer& buffer, size_t first, int count) {
    const int32_t stride = buffer.lanes == 1 ? 0 : Size;
    data = static_cast<const Entry*>(buffer.data) + first * stride;
    for (int lane = 0; lane < kDrawn; ++lane) {
      origins[lane] = minimum(lane % kWidth, count - 1) * stride;
      for (int32_t i = 0; kIsCopied && i < Size; ++i) copies[i][lane] = at(i, lane);
    }
  }

  INLINE Entry at(int32_t index, int lane) const { return data[origins[lane] + index]; }
  INLINE Entry shared_at(int32_t index, int lane) const { return kIsCopied ? copies[index][lane] : at(index, lane); }
};

// What `draw` is given: for each lane, the counter and the key of noise.py.
struct Clocks {
  uint32_t keys[2][kDrawn], episodes[1][kDrawn], steps[1][kDrawn];

  INLINE void seed(int lane, const Seed& seed) {
    keys[0][lane] = seed.key0, keys[1][lane] = seed.key1, episodes[0][lane] = seed.episode;
  }
};

// What `move` is given and gives back. Each lane takes the noise that lies `shift` lanes further on, and its row
// of the memo.
struct Agents {
  int32_t states[kWidth], actions[kWidth], rows[kWidth], next_states[kWidth];
  Real rewards[kWidth];
};

template <int Lanes>
INLINE bool in_any(const int32_t (&flags)[Lanes]) {
  int32_t any = 0;
  for (const int32_t flag : flags) any |= flag;
  return any;
}

#include "tables.h"

// A walk's buffers. Those from kWalkStates on are updated in place.
enum { kWalkSpan, kWalkSeeds, kWalkConstants, kFirstTable, kListed = kFirstTable + kTables, kWalkPolicy, kWalkStates };
enum { kMet = kWalkStates + 1, kWalkCounts, kRewardSums, kLost, kWalkQValues, kTrailPairs, kTrailStates, kTrailRewards };
constexpr int kWalkBuffers = kTrailRewards + 1;

// An array of which each path has its own, with a size that the compiler knows.
template <class Entry, size_t Size>
struct Own {
  Entry* data;
  INLINE Entry* operator[](size_t path) const { return data + path * Size; }
};

// Holds the buffers' sizes against the build's.
struct Reader {
  const Buffer* buffers;
  size_t lanes;
  bool fits = true;

  template <class Entry>
  INLINE void read(PerLane<Entry>& array, int which, size_t entries, bool may_be_shared = false) {
    const size_t copies = may_be_shared && buffers[which].lanes == 1 ? 1 : lanes;
    fits &= buffers[which].lanes == copies && buffers[which].bytes == copies * entries * sizeof(Entry);
    array = {entries ? static_cast<Entry*>(buffers[which].data) : nullptr, copies == 1 ? 0 : entries};
  }

  template <class Entry, size_t Size>
  INLINE void read(Own<Entry, Size>& array, int which, bool is_given = true) {
    PerLane<Entry> found;
    read(found, which, is_given ? Size : 0);
    array.data = found.data;
  }

  INLINE void read_tables() {
#define READ(name, Entry, size, place) \
  PerLane<const Entry> name;           \
  read(name, kFirstTable + place, size, true);
    EACH_TABLE(READ)
#undef READ
  }
};

struct Model {
#define MEMBER(name, Entry, size, place) Table<Entry, size> name;
  EACH_TABLE(MEMBER)
#undef MEMBER

  INLINE void aim(const Buffer* buffers, size_t first, int count) {
#define AIM(name, Entry, size, place) name.aim(buffers[kFirstTable + place], first, count);
    EACH_TABLE(AIM)
#undef AIM
  }
};

#include "translated.h"

struct Step {
  uint32_t pair, slot, next_state;
  Real reward;
};

// The paths of one call, and all that is done with a step but the simulator's own part.
struct Walk {
  size_t lanes, room;
  uint32_t first_step, steps;
  PerLane<const Seed> seeds;
  PerLane<const Constants> constants;
  PerLane<const int32_t> listed, policy;
  Own<uint32_t, 1> states;
  Own<int32_t, SPARE_SLOTS ? kMoves : 0> met;
  Own<uint32_t, kMoves> counts;
  Own<Real, kPairs> reward_sums, lost, q_values;
  PerLane<uint32_t> trail_pairs, trail_states;
  PerLane<Real> trail_rewards;

  // Returns whether the buffers have the sizes that the kernel was built for.
  INLINE bool read(const Buffer* buffers) {
    Reader reader = {buffers, lanes = buffers[kWalkStates].lanes};
    room = lanes ? buffers[kTrailPairs].bytes / lanes / sizeof(uint32_t) : 0;
    reader.read_tables();
    reader.read(seeds, kWalkSeeds, 1, true);
    reader.read(constants, kWalkConstants, 1, true);
    reader.read(listed, kListed, DENSE || SPARE_SLOTS ? 0 : kMoves, true);
    reader.read(policy, kWalkPolicy, kPairs, true);
    reader.read(states, kWalkStates);
    reader.read(met, kMet);
    reader.read(counts, kWalkCounts);
    reader.read(reward_sums, kRewardSums);
    reader.read(lost, kLost);
    reader.read(q_values, kWalkQValues, buffers[kWalkQValues].bytes);
    reader.read(trail_pairs, kTrailPairs, room);
    reader.read(trail_states, kTrailStates, room);
    reader.read(trail_rewards, kTrailRewards, room);
    if (!reader.fits || buffers[kWalkSpan].bytes != 2 * sizeof(int32_t)) return false;
    const int32_t* span = static_cast<const int32_t*>(buffers[kWalkSpan].data);
    first_step = uint32_t(span[0]) + 1, steps = uint32_t(maximum(span[1], 0));
    steps = room && room < steps ? uint32_t(room) : steps;
    return true;
  }

  template <bool Crowded>
  INLINE int32_t action(size_t path, uint32_t state, const int32_t& draw) const {
    return int32_t(Tables<Crowded>{nullptr, nullptr, policy[path]}.choose(state, draw) - state * ACTIONS);
  }

  // The step from a state by an action, given what the simulator made of it. A fault makes its reward NaN.
  INLINE Step checked(size_t path, uint32_t done, uint32_t state, int32_t action, int32_t given, Real reward) const {
    const size_t pair = size_t(state) * ACTIONS + uint32_t(action);
    uint32_t next_state = uint32_t(given), slot = 0;
    if constexpr (!DENSE && !SPARE_SLOTS) {
      const int32_t* row = listed[path] + pair * SLOTS;
      for (uint32_t place = SLOTS; place--;) slot = choice(row[place] == given, place, slot);
      next_state = uint32_t(row[slot]);
    }
    if (__builtin_expect(next_state >= STATES || int32_t(next_state) != given || !is_finite(reward), 0)) {
      next_state = uint32_t(minimum(maximum(int32_t(next_state), 0), STATES - 1));
      reward = Real(from_bits<float>(0x7FC00000));
    }
    if constexpr (SPARE_SLOTS) slot = meet(met[path] + pair * SLOTS, int32_t(state), int32_t(next_state), first_step + done);
    return {uint32_t(pair), DENSE ? next_state : slot, next_state, reward};
  }

  // Counts a path's step number `done` of this call, and learns from it.
  template <bool Crowded>
  INLINE void note(size_t path, uint32_t done, const Step& step, Real step_size, Real discount) const {
    const size_t pair = step.pair, slot = step.slot, next_state = step.next_state;
    const Real reward = step.reward;
    ++counts[path][pair * SLOTS + slot];
    // Kahan's summation: single rewards would vanish in a large float32 total.
    const Real term = reward + lost[path][pair], old = reward_sums[path][pair], sum = old + term;
    reward_sums[path][pair] = sum, lost[path][pair] = term - (sum - old);
    if (q_values.data) {
      const Tables<Crowded> own = {nullptr, nullptr, nullptr, nullptr, q_values[path]};
      own.learn(pair, reward, next_state, step_size, discount);
    }
    if (room) trail_pairs[path][done] = step.pair, trail_states[path][done] = step.next_state, trail_rewards[path][done] = reward;
  }

  // The slot of a next state in its pair's row of those met, as estimation/slots.py describes it.
  static INLINE uint32_t meet(int32_t* row, int32_t state, int32_t next_state, uint32_t step) {
    constexpr uint32_t kKept = SLOTS - SPARE_SLOTS;
    uint32_t slot = next_state != state;
    while (slot && slot < kKept && row[slot] != next_state && row[slot] != state) ++slot;
    if (slot == kKept) slot += step % (SPARE_SLOTS ? SPARE_SLOTS : 1);
    row[slot] = next_state;
    return slot;
  }
};
