#include "self_attributes.hpp"

#include <mpi.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "errors.hpp"

namespace ms::c {
namespace {

struct Key {
  int keyval = MPI_KEYVAL_INVALID;
  bool is_freed = false;  // by the program, but not yet by us
};

std::mutex mutex;
std::vector<Key> keys;  // oldest first

std::optional<Key> take_newest() {
  const std::scoped_lock lock(mutex);
  if (keys.empty()) return std::nullopt;
  const Key key = keys.back();
  keys.pop_back();
  return key;
}

bool is_set(int keyval) {
  void* value = nullptr;
  int is_found = 0;
  return PMPI_Comm_get_attr(MPI_COMM_SELF, keyval, static_cast<void*>(&value), &is_found) ==
             MPI_SUCCESS &&
         is_found != 0;
}

}  // namespace

int delete_self_attributes() {
  int error = MPI_SUCCESS;
  while (std::optional<Key> key = take_newest()) {
    const int code =
        is_set(key->keyval) ? PMPI_Comm_delete_attr(MPI_COMM_SELF, key->keyval) : MPI_SUCCESS;
    if (error == MPI_SUCCESS) error = code;
    if (key->is_freed) PMPI_Comm_free_keyval(&key->keyval);
  }
  return error;
}

extern "C" {

int MPI_Comm_set_attr(MPI_Comm comm, int keyval, void* value) {
  const int code = PMPI_Comm_set_attr(comm, keyval, value);
  if (code != MPI_SUCCESS || comm != MPI_COMM_SELF) return code;
  return guard(comm, "MPI_Comm_set_attr", [&] {
    const std::scoped_lock lock(mutex);
    if (std::ranges::count(keys, keyval, &Key::keyval) == 0) keys.push_back({keyval});
  });
}

// A key must stay valid until its attribute has been deleted through it.
int MPI_Comm_free_keyval(int* keyval) {
  if (keyval != nullptr) {
    const std::scoped_lock lock(mutex);
    if (const auto key = std::ranges::find(keys, *keyval, &Key::keyval); key != keys.end()) {
      key->is_freed = true;
      *keyval = MPI_KEYVAL_INVALID;
      return MPI_SUCCESS;
    }
  }
  return PMPI_Comm_free_keyval(keyval);
}

}  // extern "C"
}  // namespace ms::c
