// cuda.cu, or with SIMULATOR simulator_cuda.cu, as it stands, on the CPU: a thread for each of a block's, and one block after another.
#include <pthread.h>

#include <cstring>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__
#define __launch_bounds__(...)
static thread_local struct {
  unsigned x;
} blockIdx, threadIdx;
static pthread_barrier_t barrier;
static void __syncthreads() { pthread_barrier_wait(&barrier); }
static void atomicAdd(unsigned* count, unsigned more) { __atomic_fetch_add(count, more, __ATOMIC_RELAXED); }

#ifdef SIMULATOR
#include "simulator_cuda.cu"
constexpr size_t kArguments = 2 * kWalkBuffers - kWalkStates + 1;
static char shared[1];
#else
#include "cuda.cu"
#include "buffers.h"
constexpr size_t kArguments = 2 * kBuffers - kStates + 1;
extern "C" {
Stage shared[1];
}
#endif

template <class... Pointer, size_t... Place>
static void call(void (*kernel)(Pointer...), void* const* arguments, std::index_sequence<Place...>) {
  kernel(static_cast<Pointer>(arguments[Place])...);
}

// Returns whether the kernel takes that many arguments, threads and bytes.
extern "C" bool launch(void* const* arguments, size_t count, unsigned blocks, unsigned threads, unsigned bytes) {
  static std::mutex card;
  const std::lock_guard<std::mutex> lock(card);
  if (count != kArguments || threads != kThreads || bytes != block_bytes) return false;
  for (unsigned block = 0; block < blocks; ++block) {
    // A block finds in shared memory whatever the last one left.
    std::memset(shared, 0xA5, sizeof shared);
    pthread_barrier_init(&barrier, nullptr, threads);
    std::vector<std::thread> crew;
    for (unsigned thread = 0; thread < threads; ++thread)
      crew.emplace_back([=] {
        blockIdx.x = block, threadIdx.x = thread;
        call(rollout, arguments, std::make_index_sequence<kArguments>());
      });
    for (std::thread& each : crew) each.join();
    pthread_barrier_destroy(&barrier);
  }
  return true;
}

#ifndef SIMULATOR
// For hostile_inputs.cc.
const char* run(const Buffer* given, size_t count) {
  Batch batch;
  if (const char* fault = read_batch(given, count, batch)) return fault;
  Extent extents[kBuffers];
  std::vector<void*> arguments;
  for (size_t i = 0; i < count; ++i) {
    extents[i] = {unsigned(given[i].lanes), unsigned(given[i].bytes / given[i].lanes / 4)};
    arguments.push_back(given[i].data);
  }
  arguments.push_back(extents);
  for (int output = kInputs; output < kBuffers; ++output) arguments.push_back(given[output].data);
  launch(arguments.data(), arguments.size(), unsigned(batch.lanes + kLanes - 1) / kLanes, kThreads, sizeof(Stage));
  return nullptr;
}
#endif
