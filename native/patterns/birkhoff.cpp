// Two things make this quick. The matching is kept from stage to stage, so only the rows whose cell
// was used up are matched again. And the matching admits only cells that reach a threshold, which
// falls only when it must, so the stages are large and few.
#include "birkhoff.hpp"

#include <bit>
#include <numeric>
#include <utility>

namespace ms::alltoall {
namespace {

using Word = std::uint64_t;
constexpr unsigned kWordBits = 64;
constexpr int kNone = -1;

constexpr Word bit(unsigned column) { return Word{1} << (column % kWordBits); }

// Returns a mask of the cells, among the first 64, that reach the threshold.
Word at_least(Bytes threshold, std::span<const Bytes> cells) {
  Word word = 0;
#pragma GCC unroll 8
  for (std::size_t column = std::min<std::size_t>(cells.size(), kWordBits); column > 0; --column) {
    word = 2 * word + (static_cast<Word>(cells[column - 1]) >= static_cast<Word>(threshold));
  }
  return word;
}

class Matching {
 public:
  explicit Matching(Matrix loads)
      : loads_(loads),
        size_(loads.size()),
        words_(divide_up(size_, kWordBits)),
        admitted_(size_ * words_),
        taken_(words_),
        seen_(words_),
        column_of_(size_, kNone),
        row_of_(size_, kNone),
        reached_from_(size_),
        unmatched_(size_),
        unmatched_count_(size_) {
    visited_.reserve(size_);
    std::iota(unmatched_.begin(), unmatched_.end(), 0);
    Bytes largest = 0;
    for (int row = 0; row < size_; ++row)
      largest = std::max(largest, std::ranges::max(loads.row(row)));
    admit(largest);
  }

  // Takes a stage out of the loads, which must be padded and not all zero. It calls
  // `note(bytes, column_of, row_of)`, and returns the bytes.
  template <class Note>
  Bytes take(Note note) {
    for (const int row : std::span(unmatched_).first(unmatched_count_)) {
      while (!augment(row)) admit(std::min(threshold_ - threshold_ / 5, next_threshold()));
    }
    Bytes bytes = loads_[0][column_of_[0]];
    for (int row = 1; row < size_; ++row) bytes = std::min(bytes, loads_[row][column_of_[row]]);
    note(bytes, column_of_, row_of_);

    // This loop has no branch, since the rows that fall below the threshold cannot be predicted.
    std::size_t count = 0;
    for (int row = 0; row < size_; ++row) {
      unmatched_[count] = row;
      count += (loads_[row][column_of_[row]] -= bytes) < threshold_;
    }
    unmatched_count_ = count;
    for (const int row : std::span(unmatched_).first(count)) {
      const unsigned column = std::exchange(column_of_[row], kNone);
      admitted(row)[column / kWordBits] &= ~bit(column);
      taken_[column / kWordBits] &= ~bit(column);
    }
    return bytes;
  }

 private:
  Word* admitted(int row) { return &admitted_[row * words_]; }

  void admit(Bytes threshold) {
    threshold_ = threshold;
    for (int row = 0; row < size_; ++row) {
      const std::span<const Bytes> cells(loads_[row], size_);
      for (std::size_t word = 0; word < words_; ++word) {
        admitted(row)[word] = at_least(threshold, cells.subspan(word * kWordBits));
      }
    }
  }

  // Looks, breadth first, for a path from an unmatched row to a free column.
  bool augment(int start) {
    if (try_free_column(start)) return true;
    visited_.clear();
    visited_.push_back(start);
    std::ranges::fill(seen_, 0);
    for (std::size_t next = 0; next < visited_.size(); ++next) {
      const int row = visited_[next];
      for (std::size_t word = 0; word < words_; ++word) {
        Word fresh = admitted(row)[word] & ~seen_[word];
        seen_[word] |= fresh;
        for (; fresh != 0; fresh &= fresh - 1) {
          const int column = static_cast<int>(word * kWordBits) + std::countr_zero(fresh);
          reached_from_[column] = row;
          if (try_free_column(row_of_[column])) return true;
          visited_.push_back(row_of_[column]);
        }
      }
    }
    return false;
  }

  // If the row admits a free column, takes it and flips the augmenting path that led to the row.
  bool try_free_column(int row) {
    for (std::size_t word = 0; word < words_; ++word) {
      const Word free = admitted(row)[word] & ~taken_[word];
      if (free == 0) continue;
      int column = static_cast<int>(word * kWordBits) + std::countr_zero(free);
      taken_[word] |= bit(column);
      while (true) {
        row_of_[column] = row;
        std::swap(column, column_of_[row]);
        if (column == kNone) return true;
        row = reached_from_[column];
      }
    }
    return false;
  }

  // Returns the largest threshold at which the last failed search would get further. A matrix with
  // equal row and column sums has a perfect matching, so the result is positive.
  [[nodiscard]] Bytes next_threshold() const {
    Bytes largest = 0;
    for (int column = 0; column < size_; ++column) {
      if ((seen_[column / kWordBits] & bit(column)) != 0) continue;
      for (const int row : visited_) largest = std::max(largest, loads_[row][column]);
    }
    return largest;
  }

  Matrix loads_;
  int size_;
  std::size_t words_;
  Bytes threshold_ = 0;
  std::vector<Word> admitted_, taken_, seen_;
  std::vector<int> column_of_, row_of_, reached_from_, visited_, unmatched_;
  std::size_t unmatched_count_;
};

}  // namespace

Bytes pad(Matrix loads) {
  const int size = loads.size();
  std::vector<Bytes> sums = loads.line_sums();
  const Bytes largest = std::ranges::max(sums);
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column < size && sums[row] < largest; ++column) {
      const Bytes idle = largest - std::max(sums[row], sums[size + column]);
      loads[row][column] += idle;
      sums[row] += idle;
      sums[size + column] += idle;
    }
  }
  return largest;
}

Stages decompose(Matrix loads) {
  Stages stages;
  Bytes left = pad(loads);
  const auto note = [&](Bytes bytes, const std::vector<int>& column_of, const std::vector<int>&) {
    stages.bytes.push_back(bytes);
    stages.peers.insert(stages.peers.end(), column_of.begin(), column_of.end());
  };
  for (Matching matching(loads); left > 0;) left -= matching.take(note);
  return stages;
}

std::vector<Stage> decompose_for(int node, Matrix loads) {
  std::vector<Stage> stages;
  Bytes left = pad(loads);
  const auto note = [&](Bytes bytes, const std::vector<int>& column_of,
                        const std::vector<int>& row_of) {
    stages.push_back({bytes, column_of[node], row_of[node]});
  };
  for (Matching matching(loads); left > 0;) left -= matching.take(note);
  return stages;
}

}  // namespace ms::alltoall
