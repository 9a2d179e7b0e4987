// Stands in for cuda.cu on the CPU: the same code for each thread, one thread after another.
#include <memory>

#include "thread.h"

const char* walk(const Buffer (&buffers)[kBuffers], void*) {
  Batch batch;
  if (const char* fault = read_batch(buffers, batch)) return fault;
  const auto stage = kStaged ? std::make_unique<Stage>() : nullptr;
  for (size_t lane = 0; lane < batch.lanes; ++lane)
    (batch.q_values ? run_thread<true> : run_thread<false>)(batch, lane, lane % kThreads, stage.get());
  return nullptr;
}
