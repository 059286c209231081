// A partitioned request on a GPU. Our kernel is not running beside the user's, so the user's own
// threads copy the parts and raise the flags, by the table of include/mpistream/device.h.
#pragma once

#include "stream/gpu/table_writer.hpp"
#include "stream/partitions.hpp"

namespace ms::gpu {

class GpuParts final : public Partitions {
 public:
  GpuParts(Place place, Layout layout, std::vector<Lane> groups);

  [[nodiscard]] mpistream_handle handle() const override {
    return reinterpret_cast<mpistream_handle>(table_.get()) + 1;
  }

  // The image calls these two. `writer` knows where the GPU has mapped the host's memory.
  void describe(const TableWriter& writer, ms_device::Request* request);
  void upload(Handle stream) const;

 private:
  std::vector<Lane> group_lanes() override;

  Place place_;
  std::vector<Lane> groups_;
  std::size_t rest_bytes_;
  std::shared_ptr<std::byte> table_;  // zeroed, as a kernel may come before the first start
  std::shared_ptr<std::byte> rest_;   // the groups, and then the parts' states
  Pages source_;                      // of those two
  Pin source_pin_;
};

}  // namespace ms::gpu
