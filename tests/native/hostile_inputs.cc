// Calls a kernel on random bytes, NaN among them, each array in a heap block of its exact size for the sanitizers.
// Exits with 1 if a call miscounts its steps, and with 2 if one accepts an array of the wrong size.
#include <cstdlib>

#include "buffers.h"

int main() {
  for (int trial = 0; trial < TRIALS; ++trial) {
    const size_t lanes = 1 + trial * 7 % 41, shared = trial % 2 ? lanes : 1, mode = trial / 2 % 4, room = mode >= 2 ? 150 : 0;
    Buffer buffers[kBuffers];
    auto fill = [&](int which, size_t count, size_t bytes) {
      auto* data = static_cast<unsigned char*>(std::malloc(count * bytes));
      for (size_t i = 0; i < count * bytes; ++i) data[i] = which == kCounts ? 0 : trial % 5 ? std::rand() : 0xFF;
      buffers[which] = {data, count, count * bytes};
    };
    fill(kSpan, 1, 8);
    fill(kSeeds, lanes, sizeof(Seed));
    fill(kConstants, shared, sizeof(Constants));
    fill(kMoveThresholds, shared, 4 * kMoves);
    fill(kArrivals, shared, DENSE ? 0 : 4 * kMoves);
    fill(kPolicy, lanes, 4 * kPairs);
    fill(kRewards, lanes, sizeof(Real) * kPairs);
    fill(kStates, lanes, 4);
    fill(kCounts, lanes, 4 * kMoves);
    fill(kQValues, lanes, mode % 2 ? sizeof(Real) * kPairs : 0);
    fill(kTrail, lanes, 4 * room);
    const int asked = static_cast<int32_t*>(buffers[kSpan].data)[1] = std::rand() % 400 - 20;
    const size_t steps = asked < 0 ? 0 : room && size_t(asked) > room ? room : asked;

    if (run(buffers, kBuffers)) return 1;
    size_t counted = 0;
    for (size_t i = 0; i < lanes * kMoves; ++i) counted += static_cast<uint32_t*>(buffers[kCounts].data)[i];
    if (counted != lanes * steps) return 1;
    for (Buffer& buffer : buffers) {
      ++buffer.bytes;
      if (!run(buffers, kBuffers)) return 2;
      --buffer.bytes;
    }
    for (Buffer& buffer : buffers) std::free(buffer.data);
  }
}
