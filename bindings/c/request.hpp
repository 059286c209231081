#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "context.hpp"
#include "memory.hpp"
#include "mpistream/mpi_queue.h"
#include "table.hpp"
#include "world.hpp"

namespace ms::c {

// Our record of one of MPI's persistent requests. Until the request is matched, this only holds its
// arguments. Arguments that we cannot handle are not an error unless the program tries to match it.
class Request : NonCopyable {
 public:
  explicit Request(MPI_Comm comm);
  virtual ~Request() = default;

  // Until this is set, every request goes straight to MPI without being looked up.
  static inline std::atomic<bool> is_any_ours{false};

  // Returns a name such as "send to rank 3, tag 0".
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] MPI_Comm errors_to() const;
  [[nodiscard]] const std::shared_ptr<Context>& context() const { return context_; }

  // Throws if the request can never be matched.
  void check_matchable() const;
  void offer(ms_match* match);
  // Returns whether the request is matched. A failure takes the offer back, and throws.
  bool test_match();
  void free() noexcept;

  [[nodiscard]] bool is_offered() const { return core_ != nullptr; }
  // Returns null until the request is matched.
  [[nodiscard]] ms_request* matched() const { return is_matched_ ? core_.load() : nullptr; }
  [[nodiscard]] const MPI_Status& status() const { return status_; }

  // This is set if MPI's own request only reserves a handle, and cannot do the work.
  bool is_stand_in = false;
  // A request with no data is matched for this place, or else for the newest queue's.
  std::optional<ms_place> place_if_empty;
  // This is the last queue that the request was started on.
  std::atomic<MPI_Queue> queue{MPI_QUEUE_NULL};

 protected:
  // Runs the part of a constructor that may find the request unmatchable.
  template <class Body>
  void unless_refused(Body body) {
    try {
      if (context_) body();
    } catch (const Error& error) {
      refusal_ = error;
    }
  }

  // Completes a schedule with what all requests share, and hands it to the core.
  [[nodiscard]] ms_request* create(ms_request_spec spec, Leased leased) const;

  // Returns where a request with these buffers must run. Any of the buffers may be null.
  [[nodiscard]] ms_place place_for(const std::vector<const void*>& buffers, bool has_data) const;

  std::optional<Error> refusal_;
  // Only a collective has these two. A rank that gives the collective up leaves its series.
  Agreement agreement_{nullptr, ms_agreement_free};
  std::uint64_t series_ = 0;

 private:
  [[nodiscard]] virtual ms_request* lower() const = 0;
  [[nodiscard]] virtual MPI_Status status_for(std::uint64_t message_bytes) const;

  [[nodiscard]] ms_request* lower_or_leave() const;
  void withdraw() noexcept;

  std::shared_ptr<Context> context_;
  std::mutex mutex_;
  std::atomic<ms_request*> core_{nullptr};
  std::atomic<bool> is_matched_{false};
  MPI_Status status_{};
};

using Requests = Table<MPI_Request, Request>;

// Throws the error for a handle that is not in the table.
[[noreturn]] void refuse_unknown_request(std::size_t index);

// With no arguments, this returns what MPI calls an empty status.
MPI_Status make_status(int source = MPI_ANY_SOURCE, int tag = MPI_ANY_TAG, MPI_Count bytes = 0);

// Makes MPI's own request with `init`. If MPI lacks that call, the request only reserves a handle.
template <class... Parameters, class... Arguments>
int init_in_mpi(int (*init)(Parameters...), MPI_Comm comm, MPI_Info info, MPI_Request* request,
                Arguments... arguments) {
  if (init != nullptr) return init(arguments..., comm, info, request);
  return PMPI_Recv_init(nullptr, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm, request);
}

// Records a persistent request that MPI has just made. `code` is the result of MPI's call.
template <class Kind, class... Arguments>
int adopt(int code, const MPI_Request* handle, MPI_Comm comm, Arguments... arguments) {
  if (code != MPI_SUCCESS) return code;
  return guard(comm, "making a persistent request",
               [&] { Requests::get().put(*handle, std::make_shared<Kind>(comm, arguments...)); });
}

}  // namespace ms::c
