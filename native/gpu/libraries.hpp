// Opens the CUDA and HIP libraries, and looks up their symbols.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "base/error.hpp"

namespace ms::gpu {

inline std::vector<std::string> driver_names(ms_vendor vendor) {
  if (vendor == MS_CUDA) return {"libcuda.so.1"};
  return {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"};
}

// Prefers a copy that is already loaded, since the user's streams belong to that one.
inline void* open_driver(ms_vendor vendor, int flags) {
  for (const int mode : {RTLD_NOLOAD, flags}) {
    for (const std::string& name : driver_names(vendor)) {
      if (void* library = dlopen(name.c_str(), RTLD_NOW | mode)) return library;
    }
  }
  return nullptr;
}

template <class Function>
void find(void* library, Function& function, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) {
    throw Error(MS_ERR_TRANSPORT, "the GPU's libraries are too old: they have no ", name);
  }
}

}  // namespace ms::gpu
