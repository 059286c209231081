// Runs the passes of a HaloPlan as kernels: one launch for all neighbours and fields.
#pragma once

#include <Kokkos_Core.hpp>
#include <climits>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "halo_plan.hpp"

namespace mpistream {

// How a scatter combines a ghost cell with the cell that it mirrors.
struct Sum {
  template <class Value>
  KOKKOS_INLINE_FUNCTION void operator()(Value& owned, const Value& ghost) const {
    owned += ghost;
  }
};

struct Min {
  template <class Value>
  KOKKOS_INLINE_FUNCTION void operator()(Value& owned, const Value& ghost) const {
    if (ghost < owned) owned = ghost;
  }
};

struct Max {
  template <class Value>
  KOKKOS_INLINE_FUNCTION void operator()(Value& owned, const Value& ghost) const {
    if (owned < ghost) owned = ghost;
  }
};

struct Replace {
  template <class Value>
  KOKKOS_INLINE_FUNCTION void operator()(Value& target, const Value& source) const {
    target = source;
  }
};

// The threads that share a run of cells. A GPU's take turns, so that their accesses coalesce.
template <class Space>
constexpr Index kLanes = std::is_same_v<typename Space::memory_space, Kokkos::HostSpace> ? 1 : 64;

template <class Space>
using Range = Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>;

template <class Value, std::size_t kFields, Index kThreads, class Combine>
struct PassKernel {
  KOKKOS_INLINE_FUNCTION void operator()(Index thread) const {
    const Index task = thread / kThreads;
    for (Index index = tasks[task]; index < tasks[task + 1]; ++index) {
      const Run run = runs[index];
      for (std::size_t field = 0; field < kFields; ++field) {
        combine(first(run.to, field), step(run.to), first(run.from, field), step(run.from),
                thread % kThreads, run.length);
      }
    }
  }

  // In the buffer, the fields of a cell lie side by side.
  KOKKOS_INLINE_FUNCTION Value* first(const Line& line, std::size_t field) const {
    return line.is_in_buffer ? buffer + line.first * kFields + field : fields[field] + line.first;
  }
  KOKKOS_INLINE_FUNCTION static Index step(const Line& line) {
    return line.is_in_buffer ? line.step * kFields : line.step;
  }

  KOKKOS_INLINE_FUNCTION static void combine(Value* __restrict__ to, Index to_step,
                                             const Value* __restrict__ from, Index from_step,
                                             Index lane, Index length) {
    if (to_step == 1 && from_step == 1) {  // apart, so that it is vectorised
      for (Index i = lane; i < length; i += kThreads) Combine{}(to[i], from[i]);
    } else {
      for (Index i = lane; i < length; i += kThreads) {
        Combine{}(to[i * to_step], from[i * from_step]);
      }
    }
  }

  const Run* runs;
  const Index* tasks;
  Value* buffer;
  Kokkos::Array<Value*, kFields> fields;
};

template <class Space, class Value>
class HaloPacker {
  static_assert(std::is_trivially_copyable_v<Value>, "cells travel as bytes");
  using Memory = typename Space::memory_space;

 public:
  // A message's place in a buffer.
  struct Slot {
    int peer;
    Index offset;  // in values
    int bytes;
  };

  class Kernel {
   public:
    Kernel() = default;
    Kernel(const Space& space, const Pass& pass)
        : space_(space), runs_(upload(pass.runs)), tasks_(upload(pass.tasks)) {}

    template <class Combine = Replace, std::size_t kFields>
    void launch(Value* buffer, const Kokkos::Array<Value*, kFields>& fields) const {
      if (runs_.size() == 0) return;
      Kokkos::parallel_for("halo", Range<Space>(space_, 0, (tasks_.size() - 1) * kLanes<Space>),
                           PassKernel<Value, kFields, kLanes<Space>, Combine>{
                               runs_.data(), tasks_.data(), buffer, fields});
    }

   private:
    template <class Row>
    static Kokkos::View<Row*, Memory> upload(const std::vector<Row>& rows) {
      Kokkos::View<Row*, Memory> table(Kokkos::ViewAllocateWithoutInitializing("halo plan"),
                                       rows.size());
      Kokkos::deep_copy(table,
                        Kokkos::View<const Row*, Kokkos::HostSpace>(rows.data(), rows.size()));
      return table;
    }

    Space space_;
    Kokkos::View<Run*, Memory> runs_;
    Kokkos::View<Index*, Memory> tasks_;
  };

  // Collective.
  HaloPacker(const Space& space, MPI_Comm cart, const Shape& shape, const HaloOptions& options)
      : shape_(shape), field_count_(options.fields) {
    constexpr Index kLongestRun = kLanes<Space> == 1 ? 4096 : 2 * kLanes<Space>;
    const HaloPlan plan(HaloBlock(cart, shape, options), kLongestRun);
    buffer_size = plan.cells * options.fields;
    int fits = 1;
    for (const auto& [peer, first, count] : plan.messages) {
      const Index bytes = count * options.fields * sizeof(Value);
      fits = fits && bytes <= INT_MAX;
      slots.push_back({peer, first * options.fields, static_cast<int>(bytes)});
    }
    MPI_Allreduce(MPI_IN_PLACE, &fits, 1, MPI_INT, MPI_LAND, cart);
    if (!fits) throw std::invalid_argument("a halo's message must be smaller than 2 GiB");
    gather_pack = Kernel(space, plan.gather_pack);
    gather_unpack = Kernel(space, plan.gather_unpack);
    scatter_pack = Kernel(space, plan.scatter_pack);
    scatter_unpack = Kernel(space, plan.scatter_unpack);
  }

  template <class... Views>
  Kokkos::Array<Value*, sizeof...(Views)> fieldsOf(const Views&... views) const {
    static_assert(
        (Kokkos::SpaceAccessibility<Space, typename Views::memory_space>::accessible && ...),
        "the halo's execution space cannot reach this view");
    if (int{sizeof...(Views)} != field_count_) {
      throw std::invalid_argument("an exchange takes as many views as the halo has fields");
    }
    if (!((Shape::of(views) == shape_) && ...)) {
      throw std::invalid_argument("a view's extents or strides are not those of the halo");
    }
    return {{views.data()...}};
  }

  Index buffer_size = 0;  // in values
  std::vector<Slot> slots;
  Kernel gather_pack, gather_unpack, scatter_pack, scatter_unpack;

 private:
  Shape shape_;
  int field_count_;
};

}  // namespace mpistream
