// Calls a simulator's kernel on random bytes, NaN among them, each array in a heap block of its exact size for the
// sanitizers. Exits with 1 if a call miscounts its steps, and with 2 if one accepts an array of the wrong size.
#include <cstdlib>

#include "simulator_cpu.cc"

int main() {
  for (int trial = 0; trial < TRIALS; ++trial) {
    const size_t lanes = 1 + trial * 7 % 19, shared = trial % 2 ? lanes : 1, room = trial % 3 ? 0 : 50, agents = trial % 50;
    const bool is_crowd = trial % 4 == 3;
    Buffer buffers[kWalkBuffers];
    auto fill = [&](int which, size_t count, size_t bytes) {
      auto* data = static_cast<unsigned char*>(std::malloc(count * bytes));
      for (size_t i = 0; i < count * bytes; ++i) data[i] = which == kWalkCounts ? 0 : trial % 5 ? std::rand() : 0xFF;
      buffers[which] = {data, count, count * bytes};
    };
#define FILL(name, Entry, size, place) fill(kFirstTable + place, shared, size * sizeof(Entry));
    EACH_TABLE(FILL)
    size_t steps = 0;
    if (is_crowd) {
      fill(kTime, 1, 4), fill(kCrowdKeys, lanes, 8), fill(kCrowdActions, shared, 4 * agents);
      fill(kCrowdStates, lanes, 4 * agents), fill(kCrowdRewards, lanes, sizeof(Real) * agents);
    } else {
      fill(kWalkSpan, 1, 8), fill(kWalkSeeds, lanes, sizeof(Seed)), fill(kWalkConstants, shared, sizeof(Constants));
      fill(kListed, shared, DENSE || SPARE_SLOTS ? 0 : 4 * kMoves), fill(kWalkPolicy, shared, 4 * kPairs);
      fill(kWalkStates, lanes, 4), fill(kMet, lanes, SPARE_SLOTS ? 4 * kMoves : 0), fill(kWalkCounts, lanes, 4 * kMoves);
      fill(kRewardSums, lanes, sizeof(Real) * kPairs), fill(kLost, lanes, sizeof(Real) * kPairs);
      fill(kWalkQValues, lanes, trial % 7 ? sizeof(Real) * kPairs : 0);
      fill(kTrailPairs, lanes, 4 * room), fill(kTrailStates, lanes, 4 * room), fill(kTrailRewards, lanes, sizeof(Real) * room);
      const int asked = static_cast<int32_t*>(buffers[kWalkSpan].data)[1] = std::rand() % 170 - 20;
      steps = asked < 0 ? 0 : room && size_t(asked) > room ? room : asked;
    }
    const size_t count = is_crowd ? size_t(kCrowdBuffers) : kWalkBuffers;
    if (run(buffers, count)) return 1;
    size_t counted = 0;
    for (size_t i = 0; !is_crowd && i < lanes * kMoves; ++i) counted += static_cast<uint32_t*>(buffers[kWalkCounts].data)[i];
    if (counted != lanes * steps) return 1;
    for (size_t which = 0; which < count; ++which) {
      ++buffers[which].bytes;
      if (!run(buffers, count)) return 2;
      --buffers[which].bytes;
    }
    for (size_t which = 0; which < count; ++which) std::free(buffers[which].data);
  }
}
