#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "request.hpp"

namespace ms::c {

// A match in progress. MPI_Imatch returns it as one of MPI's generalized requests.
class Matching {
 public:
  // Offers all of the requests, or none if one is unfit. Sets `errors_to` before it throws.
  Matching(std::span<const MPI_Request> handles, MPI_Comm& errors_to);

  // Makes the generalized request, which is complete once the match has settled.
  static MPI_Request publish(const std::shared_ptr<Matching>& matching);

  // Returns whether the match has settled: every request is matched, or one never will be.
  bool advance();

  // These settle the match at once, and leave its requests on offer.
  void time_out(double seconds);
  void abandon();

  // Call this once the match has settled. If it failed, this sets `errors_to` and throws.
  void conclude(MPI_Comm& errors_to) const;

 private:
  void fail(const Error& error, const std::shared_ptr<Request>& culprit);
  void settle();

  std::mutex mutex_;
  std::unique_ptr<ms_match, decltype(&ms_match_free)> match_{nullptr, ms_match_free};
  std::vector<std::shared_ptr<Request>> pending_;  // in the runtime's order; null once settled
  std::size_t taken_ = 0;  // how many of the runtime's settled requests have been handled
  std::optional<Error> error_;
  std::shared_ptr<Request> culprit_;
  bool is_settled_ = false;
  MPI_Request handle_ = MPI_REQUEST_NULL;
};

using Matchings = Table<MPI_Request, Matching>;

}  // namespace ms::c
