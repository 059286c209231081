#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "request.hpp"

namespace ms::c {

// A match in progress. That of MPI_Imatch is one of MPI's generalized requests.
class Matching {
 public:
  // Offers all of the requests, or none if one is unfit. Sets `errors_to` before it throws.
  Matching(std::span<const MPI_Request> handles, MPI_Comm& errors_to);

  // Makes the generalized request, which is complete once the match has settled.
  static MPI_Request publish(const std::shared_ptr<Matching>& matching);

  // Whether it has settled: every request is matched, or one never will be.
  bool advance();

  // These settle it at once, and leave its requests on offer.
  void time_out(double seconds);
  void abandon();

  // Once it has settled. Sets `errors_to` before it throws.
  void conclude(MPI_Comm& errors_to) const;

 private:
  void fail(const Error& error, const std::shared_ptr<Request>& culprit);
  void settle();

  std::mutex mutex_;
  std::unique_ptr<ms_match, decltype(&ms_match_free)> match_{nullptr, ms_match_free};
  std::vector<std::shared_ptr<Request>> pending_;  // in the runtime's order; null once settled
  std::size_t taken_ = 0;  // of the runtime's list of those that have settled
  std::optional<Error> error_;
  std::shared_ptr<Request> culprit_;
  bool is_settled_ = false;
  MPI_Request handle_ = MPI_REQUEST_NULL;
};

using Matchings = Table<MPI_Request, Matching>;

}  // namespace ms::c
