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
  api->require(api->module_function(&function_, module, "ms_advance"), "finding our kernel");
  // Asking for an attribute also forces a lazy driver to finish loading.
  int most = 0;
  api->require(api->function_attribute(&most, kMostThreads, function_), "loading our kernel");
  threads_ = std::clamp(static_cast<unsigned>(most), 1U, ms_device::kMostThreads);
}

int Kernel::launch(Handle stream, unsigned blocks, ms_device::Launch& arguments) const {
  void* parameter = &arguments;
  return On(place_)->launch(function_, blocks, 1, 1, threads_, 1, 1, 0, stream, &parameter,
                            nullptr);
}

}  // namespace ms::gpu
