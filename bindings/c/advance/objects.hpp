// What the handles of <stream-triggering.h> stand for.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "errors.hpp"
#include "mpistream/mpi_queue.h"
#include "stream-triggering.h"

namespace ms::c::advance {

// A failure that has been to its error handler already.
struct Reported : std::exception {
  explicit Reported(int code) : code(code) {}

  int code;
};

inline void pass_on(int code) {
  if (code != MPI_SUCCESS) throw Reported(code);
}

// A failure that has an MPIS_ code.
struct Refusal : Error {
  Refusal(int code, MPI_Comm comm, const std::string& why)
      : Error(MPI_ERR_REQUEST, why), code(code), comm(comm) {}

  int code;
  MPI_Comm comm;
};

template <class Body>
int entry(const char* call, Body body) noexcept {
  try {
    body();
    return MPIS_SUCCESS;
  } catch (const Reported& failure) {
    return failure.code;
  } catch (const Refusal& refusal) {
    report(refusal.comm, call);
    return refusal.code;
  } catch (...) {
    return report(MPI_COMM_WORLD, call);
  }
}

template <class Handle>
std::span<Handle> array(int count, Handle* handles) {
  if (count < 0) throw Error(MPI_ERR_COUNT, "the count is ", count);
  if (count > 0) required(handles, "the request argument");
  return {handles, static_cast<std::size_t>(count)};
}

// A persistent request, and its match.
class Operation {
 public:
  enum class State { kNew, kOffered, kMatched };

  // `data` is null if it moves none.
  Operation(MPI_Request request, const void* data);

  // `queue_place` is where to run it if it has no data.
  void offer(std::optional<ms_place> queue_place);
  // Whether the partner has offered too. A failed match can be tried again.
  bool test();
  void wait();
  void free();

  [[noreturn]] void refuse(int code, const char* why) const;

  // The place of the latest request that has data.
  static ms_place usual_place();

  MPI_Request request;
  std::optional<ms_place> place;
  // A program is told kMatched a little early if its partner is late; `wait` makes it true.
  State state = State::kNew;

 private:
  void conclude(int code);

  MPI_Request match_ = MPI_REQUEST_NULL;
};

// The operation of a communication request; null for MPIS_REQUEST_NULL.
Operation* operation_of(MPIS_Request request);

// Where a queue will run. MPIS_QUEUE_NULL stands for the newest one, if there is one.
std::optional<ms_place> place_of_queue(MPIS_Queue queue);

}  // namespace ms::c::advance

struct MPIS_Request_struct {
  std::shared_ptr<ms::c::advance::Operation> operation;
  bool is_match;  // from MPIS_Imatch
};
