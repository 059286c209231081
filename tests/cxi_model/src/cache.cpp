// The registration cache, through which every region and every local buffer of an operation goes
// (cxip_iomm.c, util_mr_cache.c), and the provider's calls of CUDA (hmem_cuda.c).
#include <dlfcn.h>
#include <unistd.h>

#include "objects.hpp"

namespace cxi_model {
namespace {

// Null unless the program has loaded CUDA.
template <class Function>
Function* cuda_function(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!library) return nullptr;
  void* symbol = dlsym(library, name);
  dlclose(library);
  return reinterpret_cast<Function*>(symbol);
}

// Finding the allocation needs a current context.
bool can_pin(const void* address) {
  constexpr int kMemoryType = 2, kDevice = 2;
  auto* attribute = cuda_function<int(int*, int, const void*)>("cuPointerGetAttribute");
  int type = 0;
  if (!attribute || attribute(&type, kMemoryType, address) != 0 || type != kDevice) return true;
  void* base;
  size_t length;
  auto* range = cuda_function<int(void**, size_t*, const void*)>("cuMemGetAddressRange_v2");
  return range(&base, &length, address) == 0;
}

}  // namespace

Pinned pin(Domain& domain, const void* address, size_t length) {
  auto& cache = domain.cache;
  auto begin = reinterpret_cast<uintptr_t>(address), end = begin + length;
  auto hit = std::ranges::find_if(
      cache, [&](const Pinned& entry) { return entry->begin <= begin && end <= entry->end; });
  if (hit != cache.end()) {
    cache.splice(cache.begin(), cache, hit);
    return cache.front();
  }
  if (!can_pin(address)) return nullptr;
  ++model().statistics.pins;
  uintptr_t page = getpagesize();
  auto entry = std::make_shared<PinnedPages>(begin / page * page, (end + page - 1) / page * page);
  // A full cache evicts idle entries, the oldest first. If none is, this one is not cached.
  for (auto next = cache.end(); cache.size() >= domain.cache_limit && next != cache.begin();) {
    if ((--next)->use_count() == 1) next = cache.erase(next);
  }
  if (cache.size() < domain.cache_limit) cache.push_front(entry);
  return entry;
}

bool gpu_orders_writes(int device) {
  constexpr int kWritesOrdering = 118, kForItsOwner = 100;
  auto* attribute = cuda_function<int(int*, int, int)>("cuDeviceGetAttribute");
  int ordering = 0;
  return attribute && attribute(&ordering, kWritesOrdering, device) == 0 &&
         ordering >= kForItsOwner;
}

}  // namespace cxi_model
