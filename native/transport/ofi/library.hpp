// Opens libfabric at run time. Only these calls need symbols; the rest go through objects' tables.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string_view>

#include "base/error.hpp"

namespace ms::ofi {

struct Library {
  static const Library& get();  // Throws if libfabric cannot be loaded.

  decltype(&fi_version) version;
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_fabric) fabric;
  const char* (*strerror)(int);
};

// Throws if a libfabric call returned an error.
void require(long result, std::string_view call);

struct Close {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
  void operator()(fi_info* info) const { Library::get().freeinfo(info); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Close>;

// Calls `open(&pointer)`, and returns an owner of the new object. Throws if the call fails.
template <class Object, class Open>
Owned<Object> opened(std::string_view call, Open open) {
  Object* object = nullptr;
  require(open(&object), call);
  return Owned<Object>(object);
}

}  // namespace ms::ofi
