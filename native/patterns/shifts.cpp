#include "algorithms.hpp"

namespace ms::alltoall {
namespace {

void write_shifts(const Traffic& traffic, int rank, StepWriter& writer, bool has_rounds) {
  const int size = traffic.nodes.ranks();
  const Offsets offsets(traffic, rank);
  for (int shift = 1; shift < size; ++shift) {
    const int to = (rank + shift) % size;
    const int from = (rank + size - shift) % size;
    if (has_rounds) writer.next_round();
    writer.receive(from, {MS_OUTPUT, offsets.output[from], traffic(from, rank)});
    writer.send(to, {MS_INPUT, offsets.input[to], traffic(rank, to)});
  }
  writer.copy(offsets.output[rank], offsets.input[rank], traffic(rank, rank));
}

}  // namespace

void write_direct(const Traffic& traffic, int rank, StepWriter& writer) {
  write_shifts(traffic, rank, writer, false);
}

void write_spread(const Traffic& traffic, int rank, StepWriter& writer) {
  write_shifts(traffic, rank, writer, true);
}

}  // namespace ms::alltoall
