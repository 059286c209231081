#include "transport/shm/ipc.hpp"

#include "gpu/deferred_free.hpp"
#include "gpu/flag_pool.hpp"
#include "transport/packets.hpp"

namespace ms {
namespace {

// An inbox begins with its flag or its packets. A sender's Lane::intent is one cache line further.
constexpr std::size_t kIntent = 128 / sizeof(std::uint64_t);

// With this lag, a gate is open from the first start until the receiver revokes it.
constexpr std::int64_t kUntilRevoked = std::int64_t{1} << 61;

// Lists the PCI addresses of visible GPUs that ours cannot write. A hidden GPU can only be tried.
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

struct IpcEnd::Memory {
  gpu::Export exported;
  std::uint64_t address;  // for a peer in the same process, which cannot open its own handle
};

struct IpcEnd::Address {
  explicit Address(std::string_view bytes) {
    Reader in(bytes);
    gpu = in.get_text();
    out_of_reach = in.get_text();
    path = in.get_enum(Path::kDirect);
    mapping_mark = in.get<Extent>();
    inbox = in.get<Memory>();
    target = in.get<Memory>();
  }

  std::string gpu;
  std::string out_of_reach;
  Path path;
  Extent mapping_mark;
  Memory inbox{};
  Memory target{};
};

IpcEnd::IpcEnd(const Message& message)
    : message_(message), mapping_mark_(SharedFile::own()->reserve(1)) {
  const Place place = message.place;
  std::size_t inbox_bytes = packets::room_for(0);
  if (message.is_part) message_.mode = Mode::kAlternating;  // Two buffers make a gate needless.
  const bool is_large =
      message.is_pipe || message.is_part || message.bytes > packets::kLargestMessage;
  if (!message.is_send() && is_large) {
    buffer_ = std::make_shared<WireBuffer>(message_, true);
    path_ = buffer_->is_staged() ? Path::kStaged : Path::kDirect;
  } else if (!message.is_send()) {
    inbox_bytes = packets::room_for(message.bytes) + (message.payload.folds() ? message.bytes : 0);
  }
  inbox_ = gpu::allocate_flags(place, inbox_bytes);

  Writer out;
  out.put_text(gpu::Api::of(place.vendor).pci(place.device)).put_text(out_of_reach(place));
  out.put_enum(path_).put(mapping_mark_);
  for (std::byte* memory : {inbox_.get(), buffer_ ? buffer_->memory().data() : inbox_.get()}) {
    const auto exported = gpu::export_memory(place, memory);
    if (!exported) return;
    out.put(Memory{*exported, reinterpret_cast<std::uintptr_t>(memory)});
  }
  address_ = out.take();
}

IpcEnd::~IpcEnd() {
  if (peer_mapping_mark_) {
    gpu::defer_free(
        [mappings = std::move(mappings_), peer = peer_file_, mark = *peer_mapping_mark_]() mutable {
          mappings.clear();
          if (!gpu::has_stuck_imports()) peer->release(mark);
        });
  }
  gpu::defer_free([inbox = inbox_, buffer = buffer_, lease = buffer_ ? message_.lease : nullptr] {},
                  [peer = peer_file_, mark = mapping_mark_] {
                    return !SharedFile::own()->is_marked(mark) || (peer && !peer->owner_is_alive());
                  });
}

bool IpcEnd::can_reach(std::string_view peer_address, bool is_same_process) const {
  if (address_.empty() || peer_address.empty()) return false;
  const Address ours(address_);
  const Address theirs(peer_address);
  // Within a process no handle is opened, and only opening one enables access to another GPU.
  if (is_same_process) return ours.gpu == theirs.gpu;
  return ours.out_of_reach.find(theirs.gpu) == std::string::npos &&
         theirs.out_of_reach.find(ours.gpu) == std::string::npos;
}

std::byte* IpcEnd::map(const Memory& memory, std::size_t bytes) {
  const gpu::Export& exported = memory.exported;
  if (exported.offset > exported.allocation_bytes ||
      bytes > exported.allocation_bytes - exported.offset) {
    throw Reader::damaged();
  }
  if (peer_file_ == SharedFile::own()) {
    return reinterpret_cast<std::byte*>(memory.address);  // NOLINT(*-no-int-to-ptr)
  }
  try {
    return mappings_.emplace_back(gpu::import_memory(message_.place, exported.handle)).get() +
           exported.offset;
  } catch (const Error& error) {
    throw Error(error.status(), error.what(),
                "; MPISTREAM_GPU_IPC=0 stages through host memory instead");
  }
}

Lane IpcEnd::connect(const Terms& terms, std::string_view peer_address,
                     std::shared_ptr<SharedFile> peer, Presence presence) {
  const Address theirs(peer_address);
  if (message_.is_send()) path_ = theirs.path;
  peer_file_ = std::move(peer);
  if (theirs.mapping_mark.bytes != page_size() || !peer_file_->contains(theirs.mapping_mark)) {
    throw Reader::damaged();
  }
  // Either the peer sees the mark before it frees its memory, or we see that it has gone.
  peer_file_->mark(peer_mapping_mark_.emplace(theirs.mapping_mark));
  const bool is_there = peer_file_->shows(presence);
  if (!is_there && message_.is_send()) {
    Lane lane;
    lane.gate.flag = inbox() + kIntent;  // The gate stays shut, so a start stalls and says why.
    lane.first_slot = inbox_.get();      // A placeholder for pipes, which is never touched.
    lane.piece_bytes = terms.bytes;
    return lane;
  }

  // Even if the sender has gone, the messages that it sent must still be received.
  const bool sends_packets = message_.is_send() && path_ == Path::kPackets;
  auto* peer_inbox = reinterpret_cast<std::uint64_t*>(
      is_there ? map(theirs.inbox, packets::room_for(sends_packets ? terms.bytes : 0)) : nullptr);
  if (path_ == Path::kPackets) return packet_lane(terms, peer_inbox);
  if (!terms.is_part) return flagged_lane(terms, peer_inbox, theirs.target);
  Lane lane = flagged_lane({terms.bytes, Mode::kAlternating}, peer_inbox, theirs.target);
  if (message_.is_send()) lane.close.flag = inbox();
  if (!message_.is_send()) lane.open.flag = peer_inbox;
  return lane;
}

// A send leaves at once. A standard send finishes only when its receive has started, which keeps
// the sender from getting two starts ahead.
Lane IpcEnd::packet_lane(const Terms& terms, std::uint64_t* peer_inbox) const {
  const bool is_standard = terms.mode == Mode::kStandard;
  Lane lane;
  lane.bytes = terms.bytes;
  if (message_.is_send()) {
    lane.packets = peer_inbox;
    lane.staging = Lane::Staging::kTarget;
    lane.copy = message_.payload.pack(reinterpret_cast<std::byte*>(peer_inbox));
    if (is_standard) lane.close = {.flag = inbox(), .is_packet = true};
    return lane;
  }
  lane.packets = inbox();
  lane.staging = Lane::Staging::kSource;
  // A fold needs whole elements, so it reads them from the space after the packets.
  lane.copy = message_.payload.unpack(inbox_.get() + packets::room_for(message_.bytes));
  const std::size_t last = packets::position_of(packets::count_for(terms.bytes) - 1);
  lane.gate = {.flag = inbox() + last, .is_packet = true};
  if (is_standard) lane.open = {.flag = peer_inbox, .is_packet = true};
  return lane;
}

Lane IpcEnd::flagged_lane(const Terms& terms, std::uint64_t* peer_inbox, const Memory& target) {
  const bool is_standard = terms.mode == Mode::kStandard;
  const bool is_direct = path_ == Path::kDirect;
  if (!message_.is_send()) {
    Lane lane = buffer_->lane(message_, terms);
    lane.gate.flag = inbox();
    if (is_standard) lane.open.flag = peer_inbox;
    if (is_direct && peer_inbox != nullptr) lane.revocation = {peer_inbox, peer_inbox + kIntent};
    return lane;
  }
  Lane lane;
  lane.bytes = lane.piece_bytes = terms.bytes;
  lane.staging = Lane::Staging::kTarget;
  lane.slots = WireBuffer::slots_at_receiver(terms);
  lane.first_slot = map(target, lane.slots.count * terms.bytes);
  lane.copy = message_.payload.pack(lane.first_slot);
  lane.signal.flag = peer_inbox;
  if (is_standard || is_direct)
    lane.gate = {.flag = inbox(), .lag = is_standard ? 0 : kUntilRevoked};
  if (is_direct) lane.intent = inbox() + kIntent;
  return lane;
}

std::string IpcEnd::method() const {
  if (path_ == Path::kPackets) return "in packets that carry their flags, through IPC";
  return path_ == Path::kStaged ? "staged on the receiver's GPU through IPC"
                                : "written directly through IPC";
}

}  // namespace ms
