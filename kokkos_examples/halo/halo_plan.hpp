// What an exchange copies, as tables of strided runs. All that goes to one rank is one message,
// and what a periodic axis wraps onto this rank is copied in place.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "halo_block.hpp"

namespace mpistream {

// Equally spaced cells of a field, or of the buffer that holds the messages.
struct Line {
  Index first, step;
  bool is_in_buffer;
};

struct Run {
  Line to, from;
  Index length;
};

// The work of one kernel. Task i is the runs from tasks[i] up to tasks[i + 1]. They have one
// target, which no other task touches: so a sum needs no atomics, and has a fixed order.
struct Pass {
  std::vector<Run> runs;
  std::vector<Index> tasks{0};
};

// The same cells of the send buffer and of the receive buffer.
struct Message {
  int peer;
  Index first, count;
};

class HaloPlan {
 public:
  HaloPlan(const HaloBlock& block, Index longest_run) : block_(block), longest_run_(longest_run) {
    // Peers write neighbouring messages at the same time, so none may share a cache line.
    constexpr Index kAlignment = 128;
    std::map<int, Index> counts, sent;
    for (const Neighbour& neighbour : block.neighbours) {
      if (neighbour.rank != block.rank) counts[neighbour.rank] += edge(neighbour.direction).cells();
    }
    for (const auto& [peer, count] : counts) {
      messages.push_back({peer, cells, count});
      sent[peer] = cells;
      cells += (count + kAlignment - 1) / kAlignment * kAlignment;
    }
    std::map<int, Index> received = sent;

    std::vector<Source> scattered;
    for (const auto& [direction, peer] : block.neighbours) {
      const Box box = edge(direction);
      const Patch copy = peer == block.rank
                             ? inField(ghost({-direction[0], -direction[1], -direction[2]}))
                             : inBuffer(box, sent[peer]);
      add(gather_pack, box.size, copy, {inField(box)});
      scattered.push_back({box, copy});
    }
    // Backwards, because what a peer sends in one direction arrives from the opposite one.
    for (auto from = block.neighbours.rbegin(); from != block.neighbours.rend(); ++from) {
      if (from->rank == block.rank) continue;
      const Box box = ghost(from->direction);
      const Patch copy = inBuffer(box, received[from->rank]);
      add(gather_unpack, box.size, inField(box), {copy});
      add(scatter_pack, box.size, copy, {inField(box)});
    }
    addScattered(scattered);
  }

  std::vector<Message> messages;
  Index cells = 0;  // of a buffer, for each field
  Pass gather_pack, gather_unpack, scatter_pack, scatter_unpack;

 private:
  struct Box {
    Index cells() const { return size[0] * size[1] * size[2]; }

    bool contains(const Triple& cell) const {
      for (int axis = 0; axis < kAxes; ++axis) {
        if (cell[axis] < corner[axis] || cell[axis] >= corner[axis] + size[axis]) return false;
      }
      return true;
    }

    Triple corner, size;
  };

  // Where the cells of a box lie.
  struct Patch {
    Patch from(const Triple& cell) const {
      const Index offset = cell[0] * stride[0] + cell[1] * stride[1] + cell[2] * stride[2];
      return {first + offset, stride, is_in_buffer};
    }
    Line along(int axis) const { return {first, stride[axis], is_in_buffer}; }

    Index first;
    Triple stride;
    bool is_in_buffer;
  };

  // Owned cells, and a neighbour's copy of them.
  struct Source {
    Box box;
    Patch copy;
  };

  // The owned cells that the neighbour in this direction needs.
  Box edge(const Triple& direction) const {
    Box box{block_.width, block_.owned};
    for (int axis = 0; axis < kAxes; ++axis) {
      if (direction[axis] != 0) box.size[axis] = block_.width[axis];
      if (direction[axis] > 0) box.corner[axis] = block_.owned[axis];
    }
    return box;
  }

  Box ghost(const Triple& direction) const {
    Box box = edge(direction);
    for (int axis = 0; axis < kAxes; ++axis) box.corner[axis] += direction[axis] * box.size[axis];
    return box;
  }

  Patch inField(const Box& box) const {
    return Patch{0, block_.shape.stride, false}.from(box.corner);
  }

  // Takes the next cells of a message.
  Patch inBuffer(const Box& box, Index& next) const {
    Patch patch{next, {}, true};
    Index stride = 1;
    for (const int axis : block_.order) {
      patch.stride[axis] = stride;
      stride *= box.size[axis];
    }
    next += stride;
    return patch;
  }

  void add(Pass& pass, const Triple& size, const Patch& to, const std::vector<Patch>& sources) {
    // Runs follow the fastest axis, unless they would be too short to pay for their table.
    constexpr Index kShortRun = 8;
    std::array<int, kAxes> axes = block_.order;
    if (size[axes[0]] < kShortRun) {
      const int longer = size[axes[1]] >= std::min(kShortRun, size[axes[2]]) ? 1 : 2;
      if (size[axes[longer]] > size[axes[0]]) std::swap(axes[0], axes[longer]);
    }
    const auto [along, middle, outer] = axes;
    Triple cell{};
    for (cell[outer] = 0; cell[outer] < size[outer]; ++cell[outer]) {
      for (cell[middle] = 0; cell[middle] < size[middle]; ++cell[middle]) {
        for (cell[along] = 0; cell[along] < size[along]; cell[along] += longest_run_) {
          const Index length = std::min(longest_run_, size[along] - cell[along]);
          for (const Patch& source : sources) {
            pass.runs.push_back(
                {to.from(cell).along(along), source.from(cell).along(along), length});
          }
          pass.tasks.push_back(pass.runs.size());
        }
      }
    }
  }

  // Edges overlap. Cut at all their borders, the block falls into 27 parts at most, and each of
  // those lies wholly inside or outside any edge.
  void addScattered(const std::vector<Source>& sources) {
    for (int code = 0; code < 27; ++code) {
      const std::array<int, kAxes> piece{code / 9, code / 3 % 3, code % 3};
      Box part{};
      for (int axis = 0; axis < kAxes; ++axis) {
        const Index width = block_.width[axis], owned = block_.owned[axis];
        const Index cuts[] = {width, std::min(2 * width, owned), std::max(2 * width, owned),
                              width + owned};
        part.corner[axis] = cuts[piece[axis]];
        part.size[axis] = cuts[piece[axis] + 1] - cuts[piece[axis]];
      }
      std::vector<Patch> copies;
      for (const auto& [box, copy] : sources) {
        if (!box.contains(part.corner)) continue;
        copies.push_back(copy.from({part.corner[0] - box.corner[0], part.corner[1] - box.corner[1],
                                    part.corner[2] - box.corner[2]}));
      }
      if (!copies.empty()) add(scatter_unpack, part.size, inField(part), copies);
    }
  }

  HaloBlock block_;
  Index longest_run_;
};

}  // namespace mpistream
