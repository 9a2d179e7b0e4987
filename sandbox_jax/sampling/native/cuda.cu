// One thread for each path. The call only queues work on XLA's stream, and nothing leaves the device.
#include <cuda_runtime.h>

#include "thread.h"

template <bool Learns>
__global__ void __launch_bounds__(kThreads) walk_paths(const Batch batch) {
  extern __shared__ __align__(16) unsigned char shared[];
  const size_t lane = size_t(blockIdx.x) * kThreads + threadIdx.x;
  if (lane < batch.lanes) run_thread<Learns>(batch, lane, threadIdx.x, reinterpret_cast<Stage*>(shared));
}

const char* walk(const Buffer (&buffers)[kBuffers], void* stream) {
  Batch batch;
  if (const char* fault = read_batch(buffers, batch)) return fault;
  if (!batch.lanes) return nullptr;
  const auto kernel = batch.q_values ? walk_paths<true> : walk_paths<false>;
  const unsigned blocks = unsigned((batch.lanes + kThreads - 1) / kThreads);
  kernel<<<blocks, kThreads, kStaged ? sizeof(Stage) : 0, static_cast<cudaStream_t>(stream)>>>(batch);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
