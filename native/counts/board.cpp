// An all-gather in shared memory. Each rank writes its line to its own slot, and then the round's
// number. Two sets of slots alternate, since a rank may post again while another is still reading.
#include <algorithm>

#include "base/backoff.hpp"
#include "base/pages.hpp"
#include "base/shared_file.hpp"
#include "mpistream_counts.h"
#include "runtime/guard.hpp"

struct ms_board : ms::NonCopyable {
 public:
  ms_board(const ms_memory_name& home, int rank, int size, std::uint64_t& offset)
      : rank_(rank),
        size_(size),
        line_words_(sizeof(ms_counts_header) / kWord + size),
        slot_words_(ms::round_up(1 + line_words_, kWordsApart)) {
    const auto file = ms::SharedFile::open(home);
    const std::size_t bytes = 2 * kWord * slot_words_ * size;
    const ms::Extent extent = rank == 0 ? file->reserve(bytes) : ms::Extent{offset, bytes};
    if (rank == 0) file->commit(extent);
    mapping_ = file->map(extent);
    if (rank == 0) owned_ = extent;
    offset = extent.offset;
  }
  ~ms_board() { ms::SharedFile::own()->release(owned_); }

  bool gather(const std::int64_t* line, std::int64_t* table, bool is_repeat) {
    if (!is_repeat) has_posted_ = false;
    if (!has_posted_) {
      if (!await_round()) return false;  // finish a round that this rank abandoned
      std::int64_t* own = slot(++round_, rank_);
      std::copy_n(line, line_words_, own + 1);
      // Release: orders the line, and our reads of the last round, before the round's number.
      __atomic_store_n(own, round_, __ATOMIC_RELEASE);
      has_posted_ = true;
      arrived_ = 0;
    }
    if (!await_round()) return false;
    for (int rank = 0; rank < size_; ++rank) {
      std::copy_n(slot(round_, rank) + 1, line_words_, table + rank * line_words_);
    }
    return true;
  }

 private:
  static constexpr std::size_t kWord = sizeof(std::int64_t);
  static constexpr std::size_t kWordsApart = 16;  // processors fetch cache lines in pairs
  static constexpr ms::Duration kPatience = std::chrono::microseconds(200);

  [[nodiscard]] std::int64_t* slot(std::int64_t round, int rank) const {
    return reinterpret_cast<std::int64_t*>(mapping_.data()) +
           (round % 2 * size_ + rank) * slot_words_;
  }

  bool await_round() {
    ms::Backoff backoff;
    ms::Time deadline{};
    while (arrived_ < size_) {
      // Acquire: orders the round's number before our reading of the line.
      if (__atomic_load_n(slot(round_, arrived_), __ATOMIC_ACQUIRE) == round_) {
        ++arrived_;
      } else if (backoff.pause()) {
        if (deadline == ms::Time{}) deadline = backoff.now() + kPatience;
        if (backoff.now() >= deadline) return false;
      }
    }
    return true;
  }

  int rank_;
  int size_;
  std::size_t line_words_;
  std::size_t slot_words_;
  ms::Mapping mapping_;
  ms::Extent owned_;
  std::int64_t round_ = 0;
  int arrived_ = size_;  // the lines of ranks [0, arrived_) have been seen in this round
  bool has_posted_ = false;
};

ms_status ms_board_open(const ms_memory_name* home, int rank, int size, uint64_t* offset,
                        ms_board** board) {
  return ms::guard([&] { *board = new ms_board(*home, rank, size, *offset); });
}

void ms_board_free(ms_board* board) { delete board; }

ms_status ms_board_gather(ms_board* board, const int64_t* line, int64_t* table, int is_repeat) {
  return board->gather(line, table, is_repeat != 0) ? MS_OK : MS_PENDING;
}
