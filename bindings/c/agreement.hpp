#pragma once

#include <array>
#include <atomic>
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

  // Waits for those on a communicator that is about to go.
  static void finish_all(MPI_Comm comm);
  // Waits for all that are left, once every rank is in MPI_Finalize and so will propose no more.
  static void finish_last();

  bool has_arrived();

  // For one that the program has been told will never arrive. Nothing waits for it any more.
  void abandon() { is_abandoned_ = true; }

  // Once it has arrived: a rank's failure, or a disagreement.
  [[nodiscard]] std::optional<Error> objection() const;

 private:
  static constexpr std::size_t kWords = 64;

  static void finish(MPI_Comm comm, double timeout);

  std::atomic<bool> is_abandoned_{false};
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::mutex mutex_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::array<std::int64_t, 2 * kWords> words_{};  // then their complements, for the minimum
};

}  // namespace ms::c
