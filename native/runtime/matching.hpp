#pragma once

#include "core/request.hpp"
#include "runtime/agreement.hpp"

namespace ms {

// Tracks a request's match. Any thread may call it, even after the request has been freed.
class MatchState {
 public:
  MatchState(Comm& comm, Request& request, const ms_library_call* library)
      : comm_(&comm),
        request_(&request),
        library_comm_(library != nullptr ? library->comm : nullptr) {}

  void set_agreement(std::shared_ptr<Agreement> agreement, std::uint64_t series,
                     std::uint64_t call);
  void refuse(const Error& error);
  void forget_request();

  // These return whether the ranks have agreed, and whether the request is matched. If not, they
  // say what is `missing`, or throw if it will never come.
  bool test_agreement(std::string& missing);
  bool test(std::string& missing);

  [[nodiscard]] const Comm* comm() const { return comm_; }
  void poll();

 private:
  bool has_agreed(std::string& missing);
  void check_peers(Agreement& agreement);

  std::mutex mutex_;
  Comm* comm_;  // valid only while there is a request
  Request* request_;
  const ms_mpi_handle* library_comm_;  // for algorithm="mpi"; it is zero until the binding has one
  std::shared_ptr<Agreement> agreement_;
  std::uint64_t series_ = 0, call_ = 0;
  std::optional<Error> refusal_;
};

}  // namespace ms

struct ms_request {
  ms::RequestPtr request;
  std::shared_ptr<ms::MatchState> match;
};
