#include <atomic>
#include <mutex>

#include "objects.hpp"
#include "request.hpp"

namespace ms::c::advance {
namespace {

std::atomic<ms_place> latest_place{ms_place{}};

using Unfreed = Table<const Operation*, Operation>;

// Frees leftover requests in MPI_Finalize. MPI Advance allows the leak, but MPI would warn of it.
int free_leftovers(MPI_Comm, int, void*, void*) {
  return entry("MPI_Finalize", [] {
    for (const auto& operation : Unfreed::get().all()) operation->free();
  });
}

}  // namespace

std::shared_ptr<Operation> Operation::make(MPI_Request request, const void* data) {
  static std::once_flag once;
  std::call_once(once, call_at_finalize, free_leftovers);
  auto operation = std::make_shared<Operation>();
  operation->request = request;
  operation->place = place_of(data);
  if (operation->place) latest_place = *operation->place;
  Unfreed::get().put(operation.get(), operation);
  return operation;
}

ms_place Operation::usual_place() { return latest_place; }

void Operation::offer(std::optional<ms_place> queue_place) {
  if (!place) place = queue_place;
  if (const auto own = Requests::get().find(request)) own->place_if_empty = place;
  pass_on(MPI_Imatch(&request, &match_));
  state = State::kOffered;
}

bool Operation::test() {
  int is_over = 1;
  if (match_ != MPI_REQUEST_NULL) conclude(MPI_Test(&match_, &is_over, MPI_STATUS_IGNORE));
  if (is_over != 0 && state == State::kOffered) state = State::kMatched;
  return is_over != 0;
}

void Operation::wait() {
  if (match_ != MPI_REQUEST_NULL) conclude(MPI_Wait(&match_, MPI_STATUS_IGNORE));
  state = State::kMatched;
}

void Operation::conclude(int code) {
  if (code != MPI_SUCCESS) state = State::kNew;
  pass_on(code);
}

void Operation::free() {
  if (!Unfreed::get().take(this)) return;  // Every caller holds a reference of its own.
  if (match_ != MPI_REQUEST_NULL) pass_on(MPI_Request_free(&match_));
  pass_on(MPI_Request_free(&request));
}

void Operation::refuse(int code, const char* why) const {
  const auto own = Requests::get().find(request);
  if (!own) throw Refusal(code, MPI_COMM_WORLD, why);
  throw Refusal(code, own->errors_to(), text(own->name(), ": ", why));
}

Operation* operation_of(MPIS_Request request) {
  if (request == nullptr) return nullptr;
  if (request->is_match) {
    request->operation->refuse(MPIS_INVALID_REQUEST_STATE,
                               "this is the request of its match, which is only for MPIS_Wait");
  }
  return request->operation.get();
}

}  // namespace ms::c::advance
