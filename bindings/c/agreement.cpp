#include "agreement.hpp"

#include <cstring>
#include <span>

#include "settings.hpp"
#include "table.hpp"
#include "waiting.hpp"

namespace ms::c {
namespace {

constexpr std::int64_t kFailedBit = 1 << 30;  // above every hash, so the maximum finds a failure

// A collective cannot be cancelled, so each stays here for as long as MPI is working on it.
using OpenAgreements = Table<const Agreement*, Agreement>;

struct Side {
  Side(std::span<const std::int64_t> words, std::int64_t flip)
      : hash((words[0] ^ flip) >> 32), rank(static_cast<std::int32_t>(words[0] ^ flip)) {
    for (const std::int64_t word : words.subspan(1)) {
      const auto letters = static_cast<std::uint32_t>(word ^ flip);
      statement.append(reinterpret_cast<const char*>(&letters), sizeof letters);
    }
    statement.erase(statement.find_last_not_of('\0') + 1);
  }

  std::int64_t hash;
  int rank;
  std::string statement;
};

}  // namespace

std::shared_ptr<Agreement> Agreement::propose(MPI_Comm comm, const std::string& statement,
                                              bool has_failed) {
  for (const auto& earlier : OpenAgreements::get().all()) earlier->has_arrived();

  std::array<std::uint32_t, kWords> payload{};
  int rank = 0;
  check_mpi(PMPI_Comm_rank(MPI_COMM_WORLD, &rank));
  payload[0] = rank;
  std::memcpy(&payload[1], statement.data(),
              std::min(statement.size(), sizeof payload - sizeof payload[0]));
  const auto digest = static_cast<std::int64_t>(std::hash<std::string>()(statement) % kFailedBit);
  const std::int64_t hash = digest + (has_failed ? kFailedBit : 0);

  auto agreement = std::make_shared<Agreement>();
  for (std::size_t index = 0; index < kWords; ++index) {
    agreement->words_[index] = hash << 32 | payload[index];
    agreement->words_[kWords + index] = ~agreement->words_[index];
  }
  agreement->comm_ = comm;
  check_mpi(PMPI_Iallreduce(MPI_IN_PLACE, agreement->words_.data(), 2 * kWords, MPI_INT64_T,
                            MPI_MAX, comm, &agreement->request_));
  OpenAgreements::get().put(agreement.get(), agreement);
  return agreement;
}

void Agreement::finish_all(MPI_Comm comm) { finish(comm, timeout_or_default()); }

void Agreement::finish_last() { finish(MPI_COMM_NULL, std::min(timeout_or_default(), 5.0)); }

void Agreement::finish(MPI_Comm comm, double timeout) {
  for (const auto& agreement : OpenAgreements::get().all()) {
    if (agreement->is_abandoned_ || (comm != MPI_COMM_NULL && agreement->comm_ != comm)) continue;
    if (!poll_until(timeout, [&] { return agreement->has_arrived(); })) {
      throw Error(MPI_ERR_OTHER,
                  "some rank has not made a persistent collective that this one has made");
    }
  }
}

bool Agreement::has_arrived() {
  const std::scoped_lock lock(mutex_);
  int is_done = 0;
  check_mpi(PMPI_Test(&request_, &is_done, MPI_STATUS_IGNORE));
  if (is_done != 0) OpenAgreements::get().take(this);
  return is_done != 0;
}

std::optional<Error> Agreement::objection() const {
  const std::span words(words_);
  Side high(words.first(kWords), 0);
  Side low(words.last(kWords), ~0);
  if (high.hash >= kFailedBit) {
    return Error(MPI_ERR_NOT_SAME, "on rank ", high.rank, ": ", high.statement);
  }
  if (high.hash == low.hash) return std::nullopt;
  if (high.rank < low.rank) std::swap(high, low);
  return Error(MPI_ERR_NOT_SAME, "the ranks disagree: rank ", low.rank, " has ", low.statement,
               ", but rank ", high.rank, " has ", high.statement);
}

}  // namespace ms::c
