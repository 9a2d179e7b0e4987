// The entry point for jax.ffi, on XLA's C interface. Its C++ header takes longer to compile than a whole kernel does.
#include "call.h"
#include "xla/ffi/api/c_api.h"

constexpr int64_t kMostBuffers = 512;

static size_t width_of(XLA_FFI_DataType type) {
  if (type == XLA_FFI_DataType_S32 || type == XLA_FFI_DataType_U32 || type == XLA_FFI_DataType_F32) return 4;
  return type == XLA_FFI_DataType_S64 || type == XLA_FFI_DataType_U64 || type == XLA_FFI_DataType_F64 ? 8 : 0;
}

static XLA_FFI_Error* failure(const XLA_FFI_CallFrame* frame, const char* message) {
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message, XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&error);
}

extern "C" XLA_FFI_Error* Rollout(XLA_FFI_CallFrame* frame) {
  // XLA calls once, when the handler is registered, only to ask which version of the interface it was built for.
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* about = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
    about->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    about->traits = 0;
    about->state_type_id = {};
    return nullptr;
  }
  // The last operands are the results before the call, in the same memory.
  const int64_t count = frame->args.size, inputs = count - frame->rets.size;
  if (inputs < 0 || count > kMostBuffers) return failure(frame, "The kernel got the wrong number of arrays.");

  Buffer buffers[kMostBuffers];
  for (int i = 0; i < count; ++i) {
    const auto* given = static_cast<XLA_FFI_Buffer*>(i < inputs ? frame->args.args[i] : frame->rets.rets[i - inputs]);
    const size_t width = width_of(given->dtype);
    if (!width) return failure(frame, "The kernel got an array of a type that it does not take.");
    // All the results have as many lanes as the first.
    buffers[i] = {given->data, i > inputs ? buffers[inputs].lanes : given->rank ? size_t(given->dims[0]) : 0, width};
    for (int64_t axis = 0; axis < given->rank; ++axis) buffers[i].bytes *= size_t(given->dims[axis]);
  }

  const char* fault = run(buffers, size_t(count));
  return fault ? failure(frame, fault) : nullptr;
}
