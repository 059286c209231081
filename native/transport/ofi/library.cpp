#include "transport/ofi/library.hpp"

#include <dlfcn.h>

#include "transport/ofi/ofi.hpp"

namespace ms::ofi {
namespace {

// dlsym finds the newest version of a symbol. That is safe, because libfabric only appends to its
// structures, and we let it allocate them.
template <class Function>
void find(void* library, Function& function, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw Error(MS_ERR_TRANSPORT, "libfabric.so.1 has no ", name);
  function = reinterpret_cast<Function>(symbol);
}

Library load() {
  // Opening by soname yields the copy that MPI has loaded, if there is one.
  void* handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw Error(MS_ERR_TRANSPORT, "cannot load libfabric (", dlerror(),
                "); load your system's libfabric module, or put it on LD_LIBRARY_PATH");
  }
  Library library{};
  find(handle, library.version, "fi_version");
  find(handle, library.getinfo, "fi_getinfo");
  find(handle, library.dupinfo, "fi_dupinfo");
  find(handle, library.freeinfo, "fi_freeinfo");
  find(handle, library.fabric, "fi_fabric");
  find(handle, library.strerror, "fi_strerror");
  return library;
}

}  // namespace

const Library& Library::get() {
  static const Library library = load();
  return library;
}

void require(long result, std::string_view call) {
  if (result >= 0) return;
  throw Error(MS_ERR_TRANSPORT, call,
              " failed: ", Library::get().strerror(static_cast<int>(-result)));
}

}  // namespace ms::ofi

std::string ms::libfabric_version() {
  const std::uint32_t version = ofi::Library::get().version();
  return text(FI_MAJOR(version), '.', FI_MINOR(version));
}
