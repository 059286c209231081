// Turns exceptions into MPI error codes at the library's boundary.
#pragma once

#include <mpi.h>

#include <span>
#include <stdexcept>

#include "base/error.hpp"
#include "base/lifetime.hpp"
#include "mpistream_runtime.h"

namespace ms::c {

class Error : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Error(int mpi_class, const Parts&... parts)
      : std::runtime_error(text(parts...)), mpi_class_(mpi_class) {}

  [[nodiscard]] int mpi_class() const { return mpi_class_; }

 private:
  int mpi_class_;
};

// Returns the core's last failure. `misuse` is its MPI class if the caller broke a rule.
Error core_error(ms_status status, int misuse = MPI_ERR_ARG);

// Returns whether a call of the core has finished. Throws if it failed.
inline bool check(ms_status status, int misuse = MPI_ERR_ARG) {
  if (status > MS_PENDING) throw core_error(status, misuse);
  return status == MS_OK;
}

void check_mpi(int code);

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(MPI_ERR_ARG, name, " is a null pointer");
  return *pointer;
}

// Checks a call's array of requests.
template <class Handle>
std::span<Handle> handles(int count, Handle* requests) {
  if (count < 0) throw Error(MPI_ERR_COUNT, "the count is ", count);
  if (count > 0) required(requests, "the request argument");
  return {requests, static_cast<std::size_t>(count)};
}

bool has_handler(MPI_Comm comm, MPI_Errhandler handler);

// Gives the exception that is being handled a code, and calls the communicator's handler.
// MPI_COMM_NULL stands for a communicator that returns errors.
int report(MPI_Comm comm, const char* call) noexcept;

// `comm` is read only after a failure, so the body may set it.
template <class Body>
int guard(const MPI_Comm& comm, const char* call, Body body) noexcept {
  try {
    body();
    return MPI_SUCCESS;
  } catch (...) {
    return report(comm, call);
  }
}

}  // namespace ms::c
