#include "stream/gpu/kernel.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "gpu/compiler.hpp"

namespace ms::gpu {
namespace {

constexpr Source kSources[] = {
#include "device_sources.inc"
};

// Returns the most threads that a block may have. Asking also makes a lazy driver finish loading.
unsigned load(const Api& api, Handle module, const char* name, Handle& function) {
  api.require(api.module_function(&function, module, name), "finding our kernel");
  int most = 0;
  api.require(api.function_attribute(&most, kMostThreads, function), "loading our kernel");
  return static_cast<unsigned>(most);
}

}  // namespace

const Kernel& Kernel::on(Place place) {
  static std::mutex mutex;
  auto& kernels = immortal<std::map<Place, Kernel>>();
  const std::scoped_lock lock(mutex);
  auto known = kernels.find(place);
  if (known == kernels.end()) known = kernels.emplace(place, Kernel(place)).first;
  return known->second;
}

Kernel::Kernel(Place place) : place_(place) {
  const On api(place);
  Handle module = compile_and_load(place, kSources);
  threads_ = std::clamp(load(*api, module, "ms_advance", function_), 1U, ms_device::kMostThreads);
  load(*api, module, "ms_loop", loop_);
  if (!api->has_while_nodes()) return;
  try {
    load(*api, compile_and_load(place, std::span(kSources).subspan(1)), "ms_condition", condition_);
  } catch (const Error&) {
    condition_ = nullptr;  // The compiler is older than the driver, so a thread will run loops.
  }
}

int Kernel::launch(Handle stream, ms_device::LoopLaunch arguments) const {
  void* parameter = &arguments;
  return On(place_)->launch(loop_, 1, 1, 1, 1, 1, 1, 0, stream, &parameter, nullptr);
}

int Kernel::launch(Handle stream, unsigned blocks, ms_device::Launch& arguments) const {
  void* parameter = &arguments;
  return On(place_)->launch(function_, blocks, 1, 1, threads_, 1, 1, 0, stream, &parameter,
                            nullptr);
}

}  // namespace ms::gpu
