#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "errors.hpp"

namespace ms::c {

// Checks that all ranks made the same collective call, with one nonblocking all-reduce.
//
// Every word of a statement carries the statement's hash in its top half. So the maximum is one
// whole statement and the minimum another, and each rank can name both sides of a disagreement.
class Agreement {
 public:
  // Collective. With `has_failed`, the statement says what stopped this rank.
  static std::shared_ptr<Agreement> propose(MPI_Comm comm, const std::string& statement,
                                            bool has_failed);

  // Waits for those on a communicator that is about to go, or on every one for MPI_COMM_NULL.
  static void finish_all(MPI_Comm comm);

  bool has_arrived();

  // Once it has arrived: a rank's failure, or a disagreement.
  [[nodiscard]] std::optional<Error> objection() const;

 private:
  static constexpr std::size_t kWords = 64;

  MPI_Comm comm_ = MPI_COMM_NULL;
  std::mutex mutex_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::array<std::int64_t, 2 * kWords> words_{};  // then their complements, for the minimum
};

}  // namespace ms::c
