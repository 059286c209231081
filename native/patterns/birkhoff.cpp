// Two things make this quick. The matching is kept from stage to stage, so only the rows that ran
// dry are matched again. And it admits only cells above a threshold, which falls when it must, so
// stages are large and few.
#include "birkhoff.hpp"

#include <bit>

namespace ms::alltoall {
namespace {

using Word = std::uint64_t;
constexpr int kWordBits = 64;
constexpr int kNone = -1;

constexpr Word bit(int column) { return Word{1} << (column % kWordBits); }

class Matching {
 public:
  explicit Matching(Matrix& loads)
      : loads_(loads),
        size_(loads.size()),
        words_(divide_up(size_, kWordBits)),
        admitted_(size_ * words_),
        taken_(words_),
        seen_(words_),
        column_of_(size_, kNone),
        row_of_(size_, kNone),
        reached_from_(size_) {
    visited_.reserve(size_);
    admit(std::ranges::max(loads.cells()));
  }

  // Takes a stage out of the loads, which must be padded and not all zero.
  void take(Stages& stages) {
    for (int row = 0; row < size_; ++row) {
      while (column_of_[row] == kNone && !augment(row)) {
        admit(std::min(threshold_ - threshold_ / 5, largest_way_out()));
      }
    }
    Bytes bytes = loads_[0][column_of_[0]];
    for (int row = 1; row < size_; ++row) bytes = std::min(bytes, loads_[row][column_of_[row]]);
    stages.bytes.push_back(bytes);
    stages.peers.insert(stages.peers.end(), column_of_.begin(), column_of_.end());

    for (int row = 0; row < size_; ++row) {
      const int column = column_of_[row];
      loads_[row][column] -= bytes;
      if (loads_[row][column] >= threshold_) continue;
      admitted(row)[column / kWordBits] &= ~bit(column);
      taken_[column / kWordBits] &= ~bit(column);
      column_of_[row] = kNone;
    }
  }

 private:
  Word* admitted(int row) { return &admitted_[row * words_]; }

  void admit(Bytes threshold) {
    threshold_ = threshold;
    for (int row = 0; row < size_; ++row) {
      const Bytes* cells = loads_[row];
      for (int first = 0; first < size_; first += kWordBits) {
        Word word = 0;
        for (int column = std::min(size_, first + kWordBits) - 1; column >= first; --column) {
          word = 2 * word + (cells[column] >= threshold);
        }
        admitted(row)[first / kWordBits] = word;
      }
    }
  }

  // Looks, breadth first, for a path from an unmatched row to a free column.
  bool augment(int start) {
    visited_.assign(1, start);
    std::ranges::fill(seen_, 0);
    if (try_free_column(start)) return true;
    for (std::size_t next = 0; next < visited_.size(); ++next) {
      const int row = visited_[next];
      for (std::size_t word = 0; word < words_; ++word) {
        Word fresh = admitted(row)[word] & ~seen_[word];
        seen_[word] |= fresh;
        for (; fresh != 0; fresh &= fresh - 1) {
          const int column = static_cast<int>(word) * kWordBits + std::countr_zero(fresh);
          reached_from_[column] = row;
          if (try_free_column(row_of_[column])) return true;
          visited_.push_back(row_of_[column]);
        }
      }
    }
    return false;
  }

  // If the row has one, each row on the path to it moves on by one column.
  bool try_free_column(int row) {
    for (std::size_t word = 0; word < words_; ++word) {
      const Word free = admitted(row)[word] & ~taken_[word];
      if (free == 0) continue;
      int column = static_cast<int>(word) * kWordBits + std::countr_zero(free);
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

  // After a failed search: the threshold at which it would get further. Equal line sums imply a
  // perfect matching, so this is positive.
  [[nodiscard]] Bytes largest_way_out() const {
    Bytes largest = 0;
    for (int column = 0; column < size_; ++column) {
      if ((seen_[column / kWordBits] & bit(column)) != 0) continue;
      for (const int row : visited_) largest = std::max(largest, loads_[row][column]);
    }
    return largest;
  }

  Matrix& loads_;
  int size_;
  std::size_t words_;
  Bytes threshold_ = 0;
  std::vector<Word> admitted_, taken_, seen_;
  std::vector<int> column_of_, row_of_, reached_from_, visited_;
};

}  // namespace

Bytes pad(Matrix& loads) {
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
  for (Matching matching(loads); left > 0; left -= stages.bytes.back()) matching.take(stages);
  return stages;
}

}  // namespace ms::alltoall
