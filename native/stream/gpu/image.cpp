#include "stream/gpu/image.hpp"

#include <bit>

#include "stream/gpu/kernel.hpp"
#include "stream/gpu/parts.hpp"

namespace ms::gpu {
namespace {

namespace device = ms_device;

constexpr std::size_t kUsualRevisionBytes = std::size_t{256} << 10;
constexpr int kUsualRevisionsAtOnce = 4;

// The bytes in front of the tables hold the Request, its words and a count for each channel.
std::size_t head_bytes(const Program& program, const WordTable& words) {
  return round_up(device::kWordsOffset + words.bytes() + program.channels * sizeof(device::u64),
                  256);
}

GpuParts* parts_of(const Program& program) { return static_cast<GpuParts*>(program.partitions); }

}  // namespace

Image::Image(Program source, const Rounds& rounds)
    : Image(std::move(source), rounds, WordTable(rounds, !source.capacity)) {}

Image::Image(Program&& source, const Rounds& rounds, WordTable words)
    : Executable(std::move(source)),
      first_(program().place, head_bytes(program(), words) + TableWriter::bytes_for(rounds)),
      has_fast_path_(words.has_fast_path()),
      is_revocable_(std::ranges::any_of(
          rounds.lanes, [](const Lane& lane) { return lane.revocation.gate != nullptr; })) {
  const Place place = program().place;
  const std::size_t tables = head_bytes(program(), words);
  first_.bytes = tables + TableWriter::bytes_for(rounds);
  device_ = allocate(place, first_.bytes, Sharing::kPrivate);
  Kernel::on(place);
  const auto pin = [&](const HostMemory& memory) -> const Pin& {
    return pins_.try_emplace(memory.pages.data(), place, memory.pages, memory.is_register)
        .first->second;
  };
  for (const HostMemory& memory : program().host_memory) pin(memory);

  std::byte* table = device_.get() + device::kWordsOffset;
  std::memset(first_.pages.data(), 0, tables);
  entry_ = words.write(first_.pages.data() + device::kWordsOffset, table);
  entry_.request = reinterpret_cast<device::Request*>(device_.get());
  TableWriter writer(pins_, first_.pages.data() + tables, device_.get() + tables);
  device::Request request{writer.write(rounds, words)};
  request.marks = pin({marks_.span()}).on_device(&*marks_);
  request.is_traced = program().label.peers.empty() ? 0 : 1;
  request.pieces_by_channel = reinterpret_cast<device::u64*>(table + words.bytes());
  std::memcpy(first_.pages.data(), &request, sizeof request);
  if (GpuParts* parts = parts_of(program())) parts->describe(writer, entry_.request);

  blocks_ = writer.blocks();
  if (const auto capacity = program().capacity) {
    blocks_ = TableWriter::blocks_for(*capacity);  // a graph cannot change its grid size later
    room_for(kUsualRevisionBytes);
    for (int count = 0; count < kUsualRevisionsAtOnce; ++count) {
      parcels_.emplace_back(place, kUsualRevisionBytes);
    }
  }
}

std::uint64_t Image::finishes() const {
  return __atomic_load_n(&marks_->finished, __ATOMIC_RELAXED);
}
std::uint64_t Image::starts() const { return __atomic_load_n(&marks_->started, __ATOMIC_RELAXED); }
std::uint64_t Image::waits() const { return __atomic_load_n(&marks_->awaited, __ATOMIC_RELAXED); }

void Image::upload(Handle stream, std::optional<Handle> captured) {
  if (is_uploaded_) return;
  const On api(program().place);
  for (const auto& producer : program().producers) {
    // Earlier work in the captured stream runs before the capture's replays anyway.
    if (producer->stream() == captured) continue;
    api->require(api->stream_wait_event(stream, producer->get(), 0), "following an array's stream");
  }
  api->require(api->upload(device_.get(), first_.pages.data(), first_.bytes, stream),
               "uploading a request");
  if (const GpuParts* parts = parts_of(program())) parts->upload(stream);
  is_uploaded_ = true;
}

std::byte* Image::room_for(std::size_t bytes) {
  if (bytes > room_bytes_) {
    rooms_.push_back(allocate(program().place, std::bit_ceil(bytes), Sharing::kPrivate));
    room_bytes_ = std::bit_ceil(bytes);
  }
  return rooms_.back().get();
}

Image::Upload& Image::take_parcel(std::size_t bytes) {
  for (Upload& parcel : parcels_) {
    if (!parcel.is_taken && parcel.pages.span().size() >= bytes) return parcel;
  }
  return parcels_.emplace_back(program().place, std::bit_ceil(bytes));
}

Revision* Image::revise(Rounds rounds) {
  const std::size_t bytes = TableWriter::bytes_for(rounds);
  Upload& parcel = take_parcel(sizeof(device::RoundTables) + bytes);
  parcel.bytes = bytes;
  parcel.destination = room_for(bytes);
  TableWriter writer(pins_, parcel.pages.data() + sizeof(device::RoundTables), parcel.destination);
  const device::RoundTables course = writer.write(rounds, WordTable());
  std::memcpy(parcel.pages.data(), &course, sizeof course);
  parcel.is_taken = true;
  return &parcel;
}

void Image::recycle(Revision* spent) { static_cast<Upload*>(spent)->is_taken = false; }

void Image::install(const Revision& revision, Handle stream) {
  const auto& parcel = static_cast<const Upload&>(revision);
  const On api(program().place);
  std::byte* course = parcel.pages.data();
  std::byte* tables = course + sizeof(device::RoundTables);
  api->require(api->upload(parcel.destination, tables, parcel.bytes, stream), "uploading a plan");
  api->require(api->upload(device_.get(), course, sizeof(device::RoundTables), stream),
               "uploading a plan");
}

}  // namespace ms::gpu
