// libfabric, opened at run time. All but these few calls go through its objects' own tables.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string_view>

#include "base/error.hpp"

namespace ms::ofi {

struct Library {
  // Throws if it cannot be loaded.
  static const Library& get();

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

// Calls `open(&pointer)`, and owns what it made.
template <class Object, class Open>
Owned<Object> opened(std::string_view call, Open open) {
  Object* object = nullptr;
  require(open(&object), call);
  return Owned<Object>(object);
}

}  // namespace ms::ofi
