// The entry point for jax.ffi. It stands apart since XLA's header takes longer to compile than a kernel does.
#include "call.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static Buffer described(const ffi::AnyBuffer& buffer) {
  auto sizes = buffer.dimensions();
  return {buffer.untyped_data(), sizes.size() ? size_t(sizes[0]) : 0, buffer.size_bytes()};
}

static ffi::Error on_stream(void* stream, ffi::RemainingArgs inputs, ffi::RemainingRets outputs) {
  if (inputs.size() < kInputs || outputs.size() != kBuffers - kInputs)
    return ffi::Error::InvalidArgument("The rollout kernel got the wrong number of arrays.");
  Buffer buffers[kBuffers];
  for (int i = 0; i < kInputs; ++i) buffers[i] = described(*inputs.get<ffi::AnyBuffer>(i));
  for (int i = kInputs; i < kBuffers; ++i) buffers[i] = described(**outputs.get<ffi::AnyBuffer>(i - kInputs));
  const char* fault = walk(buffers, stream);
  return fault ? ffi::Error::Internal(fault) : ffi::Error::Success();
}

#ifdef WITH_STREAM
XLA_FFI_DEFINE_HANDLER_SYMBOL(Rollout, on_stream,
                              ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().RemainingArgs().RemainingRets());
#else
static ffi::Error on_host(ffi::RemainingArgs inputs, ffi::RemainingRets outputs) {
  return on_stream(nullptr, inputs, outputs);
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Rollout, on_host, ffi::Ffi::Bind().RemainingArgs().RemainingRets());
#endif
