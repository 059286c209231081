// The Game of Life on a torus, with the random start and the checksum of `mpistream life`.
#include <cstdint>

#include "fused_halo.hpp"
#include "grid.hpp"
#include "mpi_halo.hpp"
#include "program.hpp"
#include "stream_halo.hpp"

using namespace mpistream;

using Cell = std::uint8_t;
using Cells = Kokkos::View<Cell**, Kokkos::LayoutRight, Space::memory_space>;

KOKKOS_INLINE_FUNCTION std::uint64_t indexOf(const Block& block, Index row, Index column) {
  return (block.first[0] + row) * block.size[1] + block.first[1] + column;
}

void sow(const Space& space, const Block block, const Cells cells, std::uint64_t seed) {
  Kokkos::parallel_for(
      "sow", Range<Space>(space, 0, block.owned[0] * block.owned[1]), KOKKOS_LAMBDA(Index cell) {
        const Index row = cell / block.owned[1], column = cell % block.owned[1];
        cells(row + 1, column + 1) = mix(indexOf(block, row, column) + mix(seed)) >> 63;
      });
}

// The next state of the cell at an offset into a block.
struct Rule {
  KOKKOS_INLINE_FUNCTION Cell operator()(Index offset) const {
    const Cell *here = cells + offset, *above = here - width, *below = here + width;
    const Cell neighbours =
        above[-1] + above[0] + above[1] + here[-1] + here[1] + below[-1] + below[0] + below[1];
    return Cell(neighbours | here[0]) == 3;
  }

  const Cell* cells;
  Index width;
};

// Sweeps the rows as one line, so that even a small block is a long vector loop. What that leaves
// in the ghost columns, the exchange overwrites.
struct Sweep {
  static constexpr Index kChunk = kIsHost<Space> ? 4096 : 1;

  Sweep(const Cells& cells, const Cells& next)
      : rule{cells.data(), Index(cells.extent(1))},
        target(next.data()),
        first(rule.width + 1),
        last(cells.size() - first) {}

  Index chunks() const { return (last - first + kChunk - 1) / kChunk; }

  KOKKOS_INLINE_FUNCTION void operator()(Index chunk) const {
    const Rule next = rule;  // A copy, which the stores cannot change.
    Cell* __restrict__ out = target;
    const Index begin = first + chunk * kChunk, end = begin + kChunk < last ? begin + kChunk : last;
    for (Index i = begin; i < end; ++i) out[i] = next(i);
  }

  Rule rule;
  Cell* target;
  Index first, last;
};

void advance(const Space& space, const Cells& cells, const Cells& next) {
  const Sweep sweep(cells, next);
  Kokkos::parallel_for("life", Range<Space>(space, 0, sweep.chunks()), sweep);
}

std::string census(const Grid& grid, const Cells& cells) {
  const auto copy = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), cells);
  std::uint64_t population = 0, checksum = 0;
  for (Index row = 0; row < grid.block.owned[0]; ++row) {
    for (Index column = 0; column < grid.block.owned[1]; ++column) {
      if (copy(row + 1, column + 1) == 0) continue;
      population += 1;
      checksum += mix(indexOf(grid.block, row, column));
    }
  }
  population = grid.sum(population);
  return "population=" + std::to_string(population) + " checksum=" + grid.checksum(checksum);
}

void life(const Space& space, const Flags& flags) {
  const int steps = flags.number("--steps", 0);
  const auto seed = flags.number<std::uint64_t>("--seed", 0);
  const Grid grid(flags.size("--size", 2), true);
  Cells cells("cells", grid.block.owned[0] + 2, grid.block.owned[1] + 2);
  Cells next("next", cells.extent(0), cells.extent(1));

  const bool is_fused = flags.choice("--kernel", {"split", "fused"}) == "fused";

  const auto play = [&](auto& halo, auto generation) -> Trial {
    halo.fence();
    const double seconds = secondsFor([&] {
      for (int step = 0; step < steps; ++step) {
        generation(step % 2 == 0 ? cells : next, step % 2 == 0 ? next : cells);
      }
      halo.fence();
    });
    return {seconds / std::max(steps, 1), "size=" + grid.name + " steps=" + std::to_string(steps) +
                                              " " + census(grid, steps % 2 == 0 ? cells : next)};
  };
  const auto split = [&](auto&& halo) {
    sow(space, grid.block, cells, seed);
    return play(halo, [&](const Cells& from, const Cells& to) {
      halo.enqueueGather(from);
      advance(space, from, to);
    });
  };
  const auto fused = [&] {
    sow(space, grid.block, cells, seed);
    StreamHalo(space, grid.cart, cells).enqueueGather(cells);  // Each step fills the next one's.
    FusedHalo<Space, Cell> halo(space, grid.cart, cells);
    return play(halo, [&](const Cells& from, const Cells& to) {
      const Sweep sweep(from, to);
      halo.enqueueStep(to.data(), sweep.rule, sweep.chunks(), sweep);
    });
  };
  compare(
      flags, [&] { return is_fused ? fused() : split(StreamHalo(space, grid.cart, cells)); },
      [&] { return split(MpiHalo<Space, Cell>(space, grid.cart, cells)); },
      [&] {
        return secondsForKernel(space, steps, [&](int step) {
          advance(space, step % 2 == 0 ? cells : next, step % 2 == 0 ? next : cells);
        });
      });
}

int main(int argc, char** argv) {
  return runProgram(argc, argv,
                    {{"--size", "1024x1024", "rows and columns; one number gives a square"},
                     {"--steps", "1000", "generations"},
                     {"--seed", "0", "of the random start"},
                     {"--kernel", "split", "or fused: the stream's kernel sends the edge itself"}},
                    life);
}
