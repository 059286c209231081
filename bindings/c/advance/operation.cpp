#include <atomic>
#include <mutex>
#include <set>

#include "objects.hpp"
#include "request.hpp"

namespace ms::c::advance {
namespace {

std::atomic<ms_place> latest_place{ms_place{}};

// Frees leftover requests in MPI_Finalize. MPI Advance allows the leak, but MPI would warn of it.
class Unfreed {
 public:
  static Unfreed& get() {
    static auto* const unfreed = new Unfreed;  // outlives static destructors
    return *unfreed;
  }

  void add(Operation* operation) {
    const std::scoped_lock lock(mutex_);
    operations_.insert(operation);
  }

  bool remove(Operation* operation) {
    const std::scoped_lock lock(mutex_);
    return operations_.erase(operation) > 0;
  }

 private:
  Unfreed() {
    const auto free_rest = [](MPI_Comm, int, void*, void*) {
      return entry("MPI_Finalize", [] {
        while (!get().operations_.empty()) (*get().operations_.begin())->free();
      });
    };
    int key = MPI_KEYVAL_INVALID;
    check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_rest, &key, nullptr));
    check_mpi(PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr));
    check_mpi(PMPI_Comm_free_keyval(&key));
  }

  std::mutex mutex_;
  std::set<Operation*> operations_;
};

}  // namespace

Operation::Operation(MPI_Request request, const void* data)
    : request(request), place(place_of(data)) {
  if (place) latest_place = *place;
  Unfreed::get().add(this);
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
  if (!Unfreed::get().remove(this)) return;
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
