// Stands in for XLA's launch of PTX. The "code" begins with the path of a library built from card_on_cpu.cc.
#include <dlfcn.h>

#include <string>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error run(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, ffi::Dictionary given) {
  std::vector<void*> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) arguments.push_back(inputs.get<ffi::AnyBuffer>(i)->untyped_data());
  for (size_t i = 0; i < outputs.size(); ++i) arguments.push_back((*outputs.get<ffi::AnyBuffer>(i))->untyped_data());
  const std::string code(*given.get<std::string_view>("kernel_data"));
  void* library = dlopen(code.substr(0, code.find('\n')).c_str(), RTLD_NOW);
  if (!library) return ffi::Error::Internal("Failed to load the module");
  const auto launch = reinterpret_cast<bool (*)(void* const*, size_t, unsigned, unsigned, unsigned)>(dlsym(library, "launch"));
  auto size = [&](const char* name) { return *given.get<int32_t>(name); };
  const bool fits = launch(arguments.data(), arguments.size(), size("grid_x"), size("block_x"), size("shared_mem_bytes"));
  return fits ? ffi::Error::Success() : ffi::Error::Internal("The launch does not fit the kernel");
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(Launch, run, ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs());
