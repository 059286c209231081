#include "stream/gpu/parts.hpp"

#include "gpu/flag_pool.hpp"

namespace ms::gpu {
namespace {

using mpistream_private::Counts;
using mpistream_private::Watch;
using PartGroup = mpistream_private::Group;
using PartTable = mpistream_private::Table;

// The public header cannot include our tables, so it repeats these fields.
#define MS_SAME_OFFSET(ours, theirs) \
  static_assert(offsetof(ms_device::Status, ours) == offsetof(Watch, theirs));
MS_SAME_OFFSET(abort, abort)
MS_SAME_OFFSET(report, report)
MS_SAME_OFFSET(progress, progress)
MS_SAME_OFFSET(request, request)
MS_SAME_OFFSET(step, step)
MS_SAME_OFFSET(lane_count, lane_count)
MS_SAME_OFFSET(channels, channel)
static_assert(offsetof(ms_device::Counts, awaited) == offsetof(Counts, awaited) &&
              offsetof(ms_device::Counts, finished) == offsetof(Counts, finished) &&
              offsetof(ms_device::Counts, status) == offsetof(Counts, watch));

}  // namespace

GpuParts::GpuParts(Place place, Layout layout, std::vector<Lane> groups)
    : Partitions(std::move(layout), groups.size()),
      place_(place),
      groups_(std::move(groups)),
      rest_bytes_(groups_.size() * sizeof(PartGroup) + layout_.parts * sizeof(Word)),
      table_(allocate_flags(place, sizeof(PartTable))),
      rest_(allocate(place, rest_bytes_, Sharing::kPrivate)),
      source_(sizeof(PartTable) + rest_bytes_),
      source_pin_(place, source_.span(), false) {
  if (layout_.buffer.shape.size() - 1 <= mpistream_private::kMostAxes) return;
  throw Error(MS_ERR_USAGE, "a GPU buffer may have at most ", int{mpistream_private::kMostAxes},
              " axes that are not contiguous");
}

// A receive's wait unpacks every group, whether or not a kernel has already unpacked some of it.
std::vector<Lane> GpuParts::group_lanes() {
  if (!layout_.is_send) return groups_;
  std::vector<Lane> lanes;
  for (const Lane& lane : groups_) {
    const bool is_shut = lane.gate.flag != nullptr;  // only if the peer had gone at the match
    lanes.push_back({.channel = lane.channel,
                     .gate = {&settled_[lanes.size()]},
                     .close = is_shut ? lane.gate : lane.close});
  }
  return lanes;
}

void GpuParts::describe(const TableWriter& writer, ms_device::Request* request) {
  std::ranges::fill(source_.span(), std::byte{0});
  const auto mapped = [&](const void* address) {
    return static_cast<char*>(const_cast<void*>(address)) + writer.shift_of(address);
  };
  const auto word = [&](const void* address) { return reinterpret_cast<Word*>(mapped(address)); };
  auto* groups = reinterpret_cast<PartGroup*>(rest_.get());
  const Region& buffer = layout_.buffer;
  auto& table = *new (source_.data()) PartTable{
      .parts = layout_.parts,
      .part_bytes = layout_.part_bytes,
      .is_send = layout_.is_send,
      .group_count = groups_.size(),
      .group_parts = layout_.group_parts,
      .group_bytes = layout_.group_bytes,
      .groups = groups,
      .states = reinterpret_cast<Word*>(groups + groups_.size()),
      .marked = layout_.is_send ? word(marked_.data()) : nullptr,
      .fault = reinterpret_cast<mpistream_private::Fault*>(mapped(&*fault_)),
      .counts = reinterpret_cast<const Counts*>(static_cast<ms_device::Counts*>(request)),
      .request = reinterpret_cast<Word>(request),
      .buffer = reinterpret_cast<char*>(buffer.base),
      .run = static_cast<Word>(buffer.shape.back())};
  for (std::size_t axis = buffer.shape.size() - 1; axis-- > 0;) {
    table.axes[table.axis_count++] = {static_cast<Word>(buffer.shape[axis]), buffer.strides[axis]};
  }
  for (std::size_t index = 0; index < groups_.size(); ++index) {
    const Lane& lane = groups_[index];
    new (source_.data() + sizeof table + index * sizeof(PartGroup))
        PartGroup{.flag = word(layout_.is_send ? lane.signal.flag : lane.gate.flag),
                  .flag_stride = layout_.is_send ? lane.signal.slot_stride : lane.gate.slot_stride,
                  .lag = static_cast<Word>(lane.gate.lag),
                  .is_doorbell = lane.signal.is_doorbell,
                  .staging = lane.bytes > 0 ? mapped(lane.first_slot) : nullptr,
                  .slots = lane.slots.count,
                  .slot_bytes = lane.slots.stride,
                  .sent = word(&settled_[index])};
  }
}

void GpuParts::upload(Handle stream) const {
  const On api(place_);
  std::byte* table = source_.data();
  api->require(api->upload(rest_.get(), table + sizeof(PartTable), rest_bytes_, stream),
               "uploading a request");
  api->require(api->upload(table_.get(), table, sizeof(PartTable), stream), "uploading a request");
}

}  // namespace ms::gpu
