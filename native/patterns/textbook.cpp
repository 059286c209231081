// The baseline for benchmarks: each stage finds a perfect matching afresh, by depth-first search.
#include "birkhoff.hpp"

namespace ms::alltoall {
namespace {

struct Search {
  const Matrix& loads;
  std::vector<int> row_of;
  std::vector<int> is_seen;

  bool augment(int row) {
    const int size = loads.size();
    const Bytes* cells = loads[row];
    for (int column = 0; column < size; ++column) {
      if (is_seen[column] != 0 || cells[column] == 0) continue;
      is_seen[column] = 1;
      if (row_of[column] < 0 || augment(row_of[column])) {
        row_of[column] = row;
        return true;
      }
    }
    return false;
  }
};

}  // namespace

Stages decompose_by_textbook(Matrix loads) {
  const int size = loads.size();
  Stages stages;
  Search search{loads, std::vector<int>(size), std::vector<int>(size)};
  std::vector<int> column_of(size);
  for (Bytes left = pad(loads); left > 0; left -= stages.bytes.back()) {
    std::ranges::fill(search.row_of, -1);
    for (int row = 0; row < size; ++row) {
      std::ranges::fill(search.is_seen, 0);
      search.augment(row);
    }
    Bytes bytes = left;
    for (int column = 0; column < size; ++column) {
      column_of[search.row_of[column]] = column;
      bytes = std::min(bytes, loads[search.row_of[column]][column]);
    }
    for (int row = 0; row < size; ++row) loads[row][column_of[row]] -= bytes;
    stages.bytes.push_back(bytes);
    stages.peers.insert(stages.peers.end(), column_of.begin(), column_of.end());
  }
  return stages;
}

}  // namespace ms::alltoall
