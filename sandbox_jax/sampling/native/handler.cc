// The entry point for jax.ffi, on XLA's C interface. Its C++ header takes longer to compile than a whole kernel does.
#include "call.h"
#include "xla/ffi/api/c_api.h"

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
  if (frame->args.size < kInputs || frame->rets.size != kBuffers - kInputs)
    return failure(frame, "The kernel got the wrong number of arrays.");

  Buffer buffers[kBuffers];
  for (int i = 0; i < kBuffers; ++i) {
    const auto* given = static_cast<XLA_FFI_Buffer*>(i < kInputs ? frame->args.args[i] : frame->rets.rets[i - kInputs]);
    const XLA_FFI_DataType type = given->dtype;
    if (type != XLA_FFI_DataType_S32 && type != XLA_FFI_DataType_U32 && type != XLA_FFI_DataType_F32 &&
        type != XLA_FFI_DataType_F64)
      return failure(frame, "The kernel got an array of a type that it does not take.");
    buffers[i] = {given->data, given->rank ? size_t(given->dims[0]) : 0, type == XLA_FFI_DataType_F64 ? 8u : 4u};
    for (int64_t axis = 0; axis < given->rank; ++axis) buffers[i].bytes *= size_t(given->dims[axis]);
  }

  const char* fault = walk(buffers);
  return fault ? failure(frame, fault) : nullptr;
}
