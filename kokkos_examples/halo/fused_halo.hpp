// A halo exchange that a stencil's own kernel begins, through partitioned requests.
#pragma once

#include <mpistream/device.h>

#include <vector>

#include "halo_packer.hpp"
#include "space_queue.hpp"

namespace mpistream {

// The first items of the kernel each compute a part of the edge and mark it. The others compute the
// block while those parts travel. One thread writes a whole part, so it needs no barrier.
template <class Space, class Value>
class FusedHalo {
  using Memory = typename Space::memory_space;
  static constexpr Index kPart = kIsHost<Space> ? 128 : 8;  // divides the alignment of messages

 public:
  // Collective, as StreamHalo's constructor is.
  template <class View>
  FusedHalo(const Space& space, MPI_Comm cart, const View& like) : space_(space), queue_(space) {
    const HaloPlan plan(HaloBlock(cart, Shape::of(like), {}), 128);
    outgoing_ = queue_.template allocate<Value>(plan.cells);
    incoming_ = queue_.template allocate<Value>(plan.cells);
    check(MPI_Comm_dup(cart, &comm_));
    for (const auto& [peer, first, count] : plan.messages) {
      const int parts = (count + kPart - 1) / kPart;
      check(MPI_Psend_init(outgoing_.get() + first, parts, kPart * sizeof(Value), MPI_BYTE, peer, 0,
                           comm_, MPI_INFO_NULL, &requests_.emplace_back()));
      check(MPI_Precv_init(incoming_.get() + first, parts, kPart * sizeof(Value), MPI_BYTE, peer, 0,
                           comm_, MPI_INFO_NULL, &requests_.emplace_back()));
    }
    check(MPI_Matchall(requests_.size(), requests_.data()));
    listParts(plan);
  }
  FusedHalo(const FusedHalo&) = delete;
  FusedHalo& operator=(const FusedHalo&) = delete;

  ~FusedHalo() {
    try {
      fence();
    } catch (const std::runtime_error&) {  // the queue has failed, and has released the stream
    }
    for (MPI_Request& request : requests_) MPI_Request_free(&request);
    MPI_Comm_free(&comm_);
  }

  // Fills `next`, ghost cells too. `cell(offset)` returns the new value at an offset into its data,
  // and `sweep(item)`, for each item below `items`, writes its owned cells.
  template <class Cell, class Sweep>
  void enqueueStep(Value* next, const Cell& cell, Index items, const Sweep& sweep) {
    queue_.enqueueStart(requests_.size(), requests_.data());
    if constexpr (kIsHost<Space>) queue_.fence();  // The start must run before this thread marks.
    Kokkos::parallel_for("fused", Range<Space>(space_, 0, parts_.size() + items),
                         Kernel<Cell, Sweep>{parts_, outgoing_.get(), cell, sweep});
    queue_.enqueueWait();
    unpack_.launch(incoming_.get(), Kokkos::Array<Value*, 1>{{next}});
  }

  void fence() { queue_.fence(); }

  struct Part {
    mpistream_handle handle;
    Index number, first, length;
    Index offsets[kPart];
  };

  template <class Cell, class Sweep>
  struct Kernel {
    KOKKOS_INLINE_FUNCTION void operator()(Index item) const {
      const Index count = parts.size();
      if (item >= count) return sweep(item - count);
      const Part& part = parts(item);
      for (Index i = 0; i < part.length; ++i) outgoing[part.first + i] = cell(part.offsets[i]);
      pready(part.handle, part.number);
    }

    Kokkos::View<Part*, Memory> parts;
    Value* outgoing;
    Cell cell;
    Sweep sweep;
  };

 private:
  void listParts(const HaloPlan& plan) {
    // What wraps around within this rank is copied after the kernel, with what has arrived.
    Pass unpack = plan.gather_unpack;
    std::vector<Index> offsets(plan.cells);
    for (const Run& run : plan.gather_pack.runs) {
      for (Index i = 0; run.to.is_in_buffer && i < run.length; ++i) {
        offsets[run.to.first + i * run.to.step] = run.from.first + i * run.from.step;
      }
      if (run.to.is_in_buffer) continue;
      unpack.runs.push_back(run);
      unpack.tasks.push_back(unpack.runs.size());
    }
    unpack_ = {space_, unpack};

    std::vector<Part> parts;
    for (std::size_t index = 0; index < plan.messages.size(); ++index) {
      const Message& message = plan.messages[index];
      mpistream_handle handle = 0;
      check(MPIX_Request_get_handle(requests_[2 * index], &handle));
      for (Index at = 0; at < message.count; at += kPart) {
        Part part{handle, at / kPart, message.first + at, std::min(kPart, message.count - at), {}};
        std::copy_n(&offsets[part.first], part.length, part.offsets);
        parts.push_back(part);
      }
    }
    parts_ = decltype(parts_)("parts", parts.size());
    Kokkos::deep_copy(parts_, Kokkos::View<Part*, Kokkos::HostSpace>(parts.data(), parts.size()));
  }

  Space space_;
  SpaceQueue<Space> queue_;
  DirectBuffer<Value> outgoing_, incoming_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::vector<MPI_Request> requests_;
  Kokkos::View<Part*, Memory> parts_;
  typename HaloPacker<Space, Value>::Kernel unpack_;
};

}  // namespace mpistream
