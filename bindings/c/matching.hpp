#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "request.hpp"
#include "waiting.hpp"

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
  struct Pending {
    std::shared_ptr<Request> request;
    std::string missing;
  };

  void fail(const Error& error, const Pending& culprit);
  void settle();

  std::mutex mutex_;
  std::vector<Pending> pending_;
  std::optional<Error> error_;
  std::shared_ptr<Request> culprit_;
  std::optional<Stopwatch> grace_;  // from the error on
  bool is_settled_ = false;
  MPI_Request handle_ = MPI_REQUEST_NULL;
};

using Matchings = Table<MPI_Request, Matching>;

}  // namespace ms::c
