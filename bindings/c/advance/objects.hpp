// The objects behind the handles of <stream-triggering.h>.
#pragma once

#include <exception>
#include <memory>
#include <optional>

#include "errors.hpp"
#include "mpistream/mpi_queue.h"
#include "stream-triggering.h"

namespace ms::c::advance {

// A failure that has already been passed to its error handler.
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

// A persistent request, and its match.
class Operation {
 public:
  enum class State { kNew, kOffered, kMatched };

  // `data` is null if the request moves no data.
  static std::shared_ptr<Operation> make(MPI_Request request, const void* data);

  // A request with no data is matched for `queue_place`.
  void offer(std::optional<ms_place> queue_place);
  // Returns whether the match has ended. After a failure, the request can be offered again.
  bool test();
  void wait();
  void free();

  [[noreturn]] void refuse(int code, const char* why) const;

  // Returns the place of the newest request that has data.
  static ms_place usual_place();

  MPI_Request request = MPI_REQUEST_NULL;
  std::optional<ms_place> place;
  // If the peer is late, the state becomes kMatched early, and wait() finishes the match.
  State state = State::kNew;

 private:
  void conclude(int code);

  MPI_Request match_ = MPI_REQUEST_NULL;
};

// Returns null for MPIS_REQUEST_NULL, and throws for the request of an MPIS_Imatch.
Operation* operation_of(MPIS_Request request);

// Returns where a queue will run. MPIS_QUEUE_NULL stands for the newest queue, if there is one.
std::optional<ms_place> place_of_queue(MPIS_Queue queue);

}  // namespace ms::c::advance

struct MPIS_Request_struct {
  std::shared_ptr<ms::c::advance::Operation> operation;
  bool is_match;  // from MPIS_Imatch
};
