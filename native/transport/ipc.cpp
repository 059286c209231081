#include "transport/ipc.hpp"

#include "gpu/graveyard.hpp"

namespace ms {
namespace {

struct Target {
  gpu::Export memory;
  std::uint64_t address;  // for a sender in the same process, which cannot open its own handle
  std::uint64_t is_staged;
};

// The GPUs that ours can see and cannot write. One that is hidden from it has to be tried.
std::string out_of_reach(Place place) {
  const gpu::Api& api = gpu::Api::of(place.vendor);
  std::string addresses;
  for (int other = 0; other < api.devices(); ++other) {
    int can = 0;
    if (other == place.device) continue;
    if (!api.tolerate(api.can_access_peer(&can, place.device, other)) || can == 0) {
      addresses += api.pci(other) + ' ';
    }
  }
  return addresses;
}

}  // namespace

IpcEnd::IpcEnd(const Message& message) : message_(message) {
  const Place place = message.place;
  if (message.is_send()) {
    mapping_mark_ = SharedFile::own()->reserve(1);
    SharedFile::own()->mark(mapping_mark_);
    address_ = Writer().put_text(out_of_reach(place)).put(mapping_mark_).take();
    return;
  }
  buffer_ = std::make_shared<WireBuffer>(message, true);
  std::byte* memory = buffer_->memory().data();
  if (const auto exported = gpu::export_memory(place, memory)) {
    const Target target{*exported, reinterpret_cast<std::uintptr_t>(memory), buffer_->is_staged()};
    address_ = Writer().put_text(gpu::Api::of(place.vendor).pci(place.device)).put(target).take();
  }
}

IpcEnd::~IpcEnd() {
  if (message_.is_send()) {
    gpu::defer([mapped = std::move(mapped_), mark = mapping_mark_]() mutable {
      mapped.reset();
      SharedFile::own()->release(mark);
    });
  } else if (peer_file_) {
    gpu::defer([buffer = buffer_, lease = message_.lease] {},
               [peer = peer_file_, mark = mapping_mark_] {
                 return !peer->is_marked(mark) || !peer->owner_is_alive();
               });
  }
}

bool IpcEnd::can_reach(std::string_view peer_address) const {
  if (address_.empty() || peer_address.empty()) return false;
  const std::string ours = Reader(address_).get_text();
  const std::string theirs = Reader(peer_address).get_text();
  return (message_.is_send() ? ours.find(theirs) : theirs.find(ours)) == std::string::npos;
}

Lane IpcEnd::connect(const Terms& terms, std::string_view peer_address,
                     std::shared_ptr<SharedFile> peer) {
  Reader reader(peer_address);
  reader.get_text();
  peer_file_ = std::move(peer);
  if (!message_.is_send()) {
    mapping_mark_ = reader.get<Extent>();
    is_staged_ = buffer_->is_staged();
    return buffer_->lane(message_, terms);
  }

  const auto target = reader.get<Target>();
  is_staged_ = target.is_staged != 0;
  Lane lane;
  lane.bytes = terms.bytes;
  lane.staging = Lane::Staging::kTarget;
  lane.slots = WireBuffer::slots_at_receiver(terms);
  const gpu::Export& memory = target.memory;
  if (memory.offset > memory.allocation_bytes ||
      lane.slots.count * terms.bytes > memory.allocation_bytes - memory.offset) {
    throw Reader::damaged();
  }
  auto* destination = reinterpret_cast<std::byte*>(target.address);  // NOLINT(*-no-int-to-ptr)
  if (peer_file_ != SharedFile::own()) {
    try {
      mapped_ = gpu::import_memory(message_.place, memory.handle);
    } catch (const Error& error) {
      throw Error(error.status(), error.what(),
                  "; MPISTREAM_GPU_IPC=0 stages through host memory instead");
    }
    destination = mapped_.get() + memory.offset;
  }
  lane.first_slot = destination;
  lane.piece_bytes = terms.bytes;
  lane.copy = message_.payload.pack(destination);
  return lane;
}

std::string IpcEnd::method() const {
  return is_staged_ ? "staged on the receiver's GPU through IPC" : "written directly through IPC";
}

}  // namespace ms
