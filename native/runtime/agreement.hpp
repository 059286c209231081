// Checks that all ranks made the same collective call, with one nonblocking all-reduce.
//
// Every word of a rank's statement carries the statement's hash in its top half. So the maximum is
// one whole statement and the minimum another, and each rank can name both sides of a disagreement.
// Any thread may test an agreement.
#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "base/mpi.hpp"
#include "mpistream_runtime.h"

namespace ms {

class Agreement {
 public:
  Agreement(const ms_mpi& mpi, int rank, ms_status status, std::string statement, bool vote);

  [[nodiscard]] const std::string& statement() const { return statement_; }
  bool has_arrived();

  // Call this once the result has arrived. It throws a rank's failure, or a disagreement.
  void check() const;

  // After check(), says whether any rank voted yes.
  [[nodiscard]] bool has_votes() const { return (greatest_[1] & kVote) != 0; }

  // Call this if the result can never arrive, so that nothing waits for it any more.
  void abandon();

 private:
  static constexpr std::size_t kWords = 256;
  static constexpr std::uint32_t kVote = 1 << 8;       // shares a word with the status
  using Words = std::array<std::int64_t, 2 * kWords>;  // the second half is the complement

  Mpi mpi_;
  std::string statement_;
  Words own_{}, greatest_{};
  std::mutex mutex_;
  std::optional<Mpi::Handle> request_;
};

}  // namespace ms

struct ms_agreement {
  std::shared_ptr<ms::Agreement> agreement;
};
