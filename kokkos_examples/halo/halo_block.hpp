// One rank's block of a Cartesian grid, and its neighbours.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace mpistream {

using Index = std::int64_t;

// A grid of fewer axes is padded with axes of one cell and no ghosts.
constexpr int kAxes = 3;
using Triple = std::array<Index, kAxes>;

struct HaloOptions {
  std::array<int, kAxes> width{1, 1, 1};  // of the ghost layer on both sides of each axis
  bool corners = true;                    // edges and corners too, or only faces
  int fields = 1;                         // the views of each exchange
};

struct Shape {
  template <class View>
  static Shape of(const View& view) {
    constexpr int kRank = View::traits::rank;
    static_assert(kRank >= 1 && kRank <= kAxes, "a halo's views have 1, 2 or 3 axes");
    Shape shape{kRank};
    for (int axis = 0; axis < kRank; ++axis) {
      shape.extent[axis] = view.extent(axis);
      shape.stride[axis] = view.stride(axis);
    }
    return shape;
  }

  bool operator==(const Shape& other) const {
    return axes == other.axes && extent == other.extent && stride == other.stride;
  }

  int axes;
  Triple extent{1, 1, 1};  // with the ghost cells
  Triple stride{0, 0, 0};
};

struct Neighbour {
  Triple direction;  // -1, 0 or 1 along each axis
  int rank;
};

class HaloBlock {
 public:
  // Collective. If any rank's arguments are wrong, all throw std::invalid_argument.
  HaloBlock(MPI_Comm cart, const Shape& shape, const HaloOptions& options) : shape(shape) {
    int topology = MPI_UNDEFINED;
    MPI_Topo_test(cart, &topology);
    if (topology != MPI_CART) throw std::invalid_argument("a halo needs a Cartesian communicator");
    MPI_Comm_rank(cart, &rank);
    for (int axis = 0; axis < kAxes; ++axis) {
      width[axis] = axis < shape.axes ? options.width[axis] : 0;
      owned[axis] = shape.extent[axis] - 2 * width[axis];
    }
    throwIfAny(cart, findFault(cart, options));
    findNeighbours(cart, options.corners);

    // Rank 0's memory order is the order on the wire, so ranks may differ in layout.
    std::stable_sort(order.begin(), order.begin() + shape.axes,
                     [&](int a, int b) { return shape.stride[a] < shape.stride[b]; });
    MPI_Bcast(order.data(), kAxes, MPI_INT, 0, cart);
  }

  Shape shape;
  Triple width{};
  Triple owned{};
  int rank = 0;
  std::array<int, kAxes> order{0, 1, 2};  // the axes of a message, fastest first
  std::vector<Neighbour> neighbours;      // in ascending order of direction

 private:
  std::string findFault(MPI_Comm cart, const HaloOptions& options) const {
    struct Terms {
      Triple owned, width;
      Index corners, fields;
    } const mine{owned, width, options.corners, options.fields};
    int axes = 0;
    MPI_Cartdim_get(cart, &axes);
    std::vector<Terms> theirs(2 * axes, mine);  // stays ours beyond an edge
    MPI_Neighbor_allgather(&mine, sizeof mine, MPI_BYTE, theirs.data(), sizeof mine, MPI_BYTE,
                           cart);

    if (axes != shape.axes) return "the view and the communicator differ in their number of axes";
    if (options.fields < 1) return "a halo needs at least one field";
    for (int axis = 0; axis < axes; ++axis) {
      const std::string where = "along axis " + std::to_string(axis) + ", ";
      if (width[axis] < 0) return where + "the width is negative";
      if (owned[axis] < std::max<Index>(width[axis], 1)) {
        return where + "the block is empty, or thinner than its ghost layer";
      }
      for (Terms other : {theirs[2 * axis], theirs[2 * axis + 1]}) {
        other.owned[axis] = owned[axis];
        if (other.width != width || other.corners != mine.corners || other.fields != mine.fields) {
          return where + "a neighbour has other options";
        }
        if (other.owned != owned) return where + "a neighbour's face has another shape";
      }
    }
    return "";
  }

  void throwIfAny(MPI_Comm cart, std::string fault) const {
    int size = 0;
    MPI_Comm_size(cart, &size);
    int culprit = fault.empty() ? size : rank;
    MPI_Allreduce(MPI_IN_PLACE, &culprit, 1, MPI_INT, MPI_MIN, cart);
    if (culprit == size) return;
    constexpr int kLongestFault = 128;
    fault.resize(kLongestFault);
    MPI_Bcast(fault.data(), kLongestFault, MPI_CHAR, culprit, cart);
    throw std::invalid_argument("the halo of rank " + std::to_string(culprit) + ": " +
                                fault.c_str());
  }

  void findNeighbours(MPI_Comm cart, bool corners) {
    std::array<int, kAxes> dims{1, 1, 1}, periodic{}, here{};
    MPI_Cart_get(cart, shape.axes, dims.data(), periodic.data(), here.data());
    for (int code = 0; code < 27; ++code) {
      Neighbour neighbour{{code / 9 - 1, code / 3 % 3 - 1, code % 3 - 1}, 0};
      std::array<int, kAxes> there = here;
      int steps = 0;
      bool exists = true;
      for (int axis = 0; axis < kAxes; ++axis) {
        if (neighbour.direction[axis] == 0) continue;
        ++steps;
        there[axis] += neighbour.direction[axis];
        const bool is_inside = there[axis] >= 0 && there[axis] < dims[axis];
        exists = exists && width[axis] > 0 && (is_inside || periodic[axis]);
      }
      if (!exists || steps == 0 || (steps > 1 && !corners)) continue;
      MPI_Cart_rank(cart, there.data(), &neighbour.rank);
      neighbours.push_back(neighbour);
    }
  }
};

}  // namespace mpistream
