#include <algorithm>
#include <atomic>

#include "base/pages.hpp"
#include "base/shared_file.hpp"
#include "base/shared_heap.hpp"
#include "transport/shm/arena.hpp"
#include "transport/shm/ipc.hpp"
#include "transport/shm/shared_layout.hpp"
#include "transport/shm/shm.hpp"

namespace ms {
namespace {

// Processors fetch cache lines in pairs, so flags are kept two lines apart.
constexpr std::size_t kApart = 2 * kCacheLine;

// A message this small shares a cache line with its flag: one miss delivers both.
constexpr std::size_t kInlineBytes = kCacheLine - sizeof(std::uint64_t);

constexpr int kRingSlots = 8;

// The head of a channel's block, which lies in the sender's shared file. The slots follow it.
struct Flags {
  Arena::Head head;
  alignas(kApart) std::uint64_t started;   // the receiver's starts: clear to send
  alignas(kApart) std::uint64_t filled;    // pieces that the sender has written
  std::array<Shuttle::Block, 2> shuttled;  // where the even and the odd messages are
  alignas(kApart) std::uint64_t drained;   // pieces that the receiver has copied out
  alignas(kApart) WriteGuard guard;
};

// Says how a message passes through the slots. Both ends work it out from the terms, and from the
// bytes of the sender's long ring, if it has one.
struct Staging {
  explicit Staging(const Terms& terms, std::size_t ring_bytes = 0) {
    // Pieces are small enough to stay in cache, and to let packing and unpacking overlap.
    constexpr std::size_t kSmallestPiece = std::size_t{8} << 10;
    constexpr std::size_t kLargestPiece = std::size_t{64} << 10;

    std::size_t share = std::clamp(terms.bytes / 8, kSmallestPiece, kLargestPiece);
    if (terms.is_part) share = std::max(share, terms.bytes);
    const std::size_t piece = std::clamp<std::size_t>(terms.bytes, 1, share);
    slots.stride = (piece + kApart - 1) / kApart * kApart;
    pieces = std::max<std::uint64_t>(1, (terms.bytes + slots.stride - 1) / slots.stride);
    is_inline = terms.bytes <= kInlineBytes && !terms.is_pipe;

    // A ready send may finish before its receive starts, so its slots hold a whole message. Other
    // sends are at most one message ahead. Pipes and long standard sends use a ring of slots.
    is_ring = terms.is_pipe || (terms.mode == Mode::kStandard && 2 * pieces > kRingSlots);
    slots.count = is_ring ? kRingSlots : (terms.mode == Mode::kReady ? pieces : 2 * pieces);
    if (ring_bytes == 0) return;
    head_bytes = page_size();  // String copies are fastest from the start of a page.
    slots.count = (ring_bytes - head_bytes) / slots.stride;
    is_ring = terms.is_pipe || 2 * pieces > slots.count;
  }

  [[nodiscard]] std::size_t block_bytes() const { return head_bytes + slots.count * slots.stride; }

  std::size_t head_bytes = sizeof(Flags);
  std::uint64_t pieces = 1;
  Slots slots;
  bool is_inline = false;
  bool is_ring = false;
};

struct Address {
  ms_memory_name file;
  Presence presence;  // shown for as long as this end is open
  Extent slab;        // set if the block lies in the sender's arena
  Extent block;       // set only by a sender
  Extent buffer;      // set if the peer may write or read the payload in place
  Extent shuttle;     // set by a sender that may use the shuttle
  std::uint64_t has_long_ring;
  std::uint64_t is_on_gpu;
};

// Writing a line that the reader still has in its own cache is several times slower than a copy. So
// slots come round only after twice that cache's size, and for shorter messages this also beats
// writing the peer's buffer, or letting it read ours.
bool wants_long_ring(const Message& message) {
  constexpr std::size_t kSmallest = std::size_t{8} << 10;
  return message.bytes > kSmallest && message.mode == Mode::kStandard && !message.place.is_gpu() &&
         !message.is_part;
}

bool wants_shuttle(const Message& message) {
  constexpr std::size_t kSmallest = std::size_t{2} << 10;
  return Shuttle::pays() && message.bytes >= kSmallest && message.bytes <= Shuttle::kBytes &&
         !message.place.is_gpu() && !message.is_part && !message.is_pipe;
}

class ShmChannel final : public Channel {
 public:
  ShmChannel(const Message& message, bool uses_ipc, std::shared_ptr<Arena> arena)
      : message_(message), arena_(std::move(arena)) {
    // A barrier's messages have no buffer, and may yet run on the host.
    const bool has_buffer = message.bytes > 0 || !message.payload.regions().empty();
    if (uses_ipc && message.place.is_gpu() && has_buffer) ipc_.emplace(message);
    SharedFile& file = *SharedFile::own();
    own_.file = file.name();
    if (message.is_send()) take_block();
    if (message.is_send() && wants_shuttle(message))
      own_.shuttle = arena_->shuttle_block(message.peer);
    if (message.mode == Mode::kAlternating) {
      // A halo's two ends have the same shapes.
      if (!message.is_send()) layout_ = shared_layout::describe(message);
    } else if (const auto run = message.payload.as_one_run();
               run && (!message.is_send() || message.may_be_pulled)) {
      own_.buffer = shared_heap::locate(*run).value_or(Extent{});
    }
    own_.is_on_gpu = message.place.is_gpu() ? 1 : 0;
    own_.presence = file.appear();
  }

  // The block may hold a message that is still to be read, so the last end to close releases it.
  ~ShmChannel() override {
    hang_up();
    if (in_arena_ != nullptr) {
      Arena::leave(in_arena_);
    } else if (peer_file_ && peer_file_->shows(peer_.presence)) {
      return;
    } else if (message_.is_send()) {
      SharedFile::own()->release(own_.block);
    } else if (peer_file_ && peer_.slab.bytes == 0) {
      peer_file_->release(peer_.block);
    }
  }

  [[nodiscard]] Bytes address() const override {
    return Writer().put(own_).put_text(ipc_ ? ipc_->address() : "").put_text(layout_).take();
  }

  Lane connect(const Terms& terms, std::string_view peer_address) override {
    Reader reader(peer_address);
    peer_ = reader.get<Address>();
    const Bytes peer_ipc = reader.get_text();
    if (message_.is_send()) layout_ = reader.get_text();
    peer_file_ = open_peer_file(terms);
    if (!message_.is_send() && peer_.slab.bytes != 0) {
      in_arena_ = arena_->find(peer_file_, {peer_.slab, peer_.block});
    }
    if (ipc_ && ipc_->can_reach(peer_ipc, peer_file_ == SharedFile::own())) {
      return ipc_->connect(terms, peer_ipc, peer_file_, peer_.presence);
    }
    ipc_.reset();
    const Address& sender = message_.is_send() ? own_ : peer_;
    const Address& receiver = message_.is_send() ? peer_ : own_;
    const bool has_long_ring = sender.has_long_ring != 0 && !involves_gpu();
    const Staging staging(terms, has_long_ring ? sender.block.bytes : 0);
    if (involves_gpu()) layout_.clear();
    const auto is_in_reach = [&](const Address& end, std::size_t ring_wins_up_to) {
      return end.buffer.bytes >= terms.bytes && !staging.is_inline && !involves_gpu() &&
             !(has_long_ring && terms.bytes <= ring_wins_up_to);
    };
    // In a collective both cores are busy, so one copy beats two that would otherwise overlap.
    const std::size_t least_written = message_.may_be_pulled ? 0 : sender.block.bytes / 4;
    if (is_in_reach(receiver, least_written) || !layout_.empty()) {
      path_ = Path::kWritten;
    } else if (is_in_reach(sender, sender.block.bytes) && sender.shuttle.bytes == 0) {
      path_ = Path::kPulled;
    }

    Extent block = sender.block;
    block.bytes = path_ == Path::kStaged ? staging.block_bytes() : sizeof(Flags);
    const SharedFile& home = message_.is_send() ? *SharedFile::own() : *peer_file_;
    // A GPU maps pages only once, so both ends in one process need addresses of their own.
    if (in_arena_ != nullptr && !involves_gpu()) {
      block_ = {in_arena_, round_up(block.bytes, page_size())};
    } else {
      home.commit(block);
      block_ = mappings_.emplace_back(home.map(block)).pages();
    }

    if (path_ == Path::kPulled) return pulled_lane(terms);
    const bool is_staged = path_ == Path::kStaged;
    Lane lane = is_staged ? staged_lane(terms, staging) : direct_lane(terms);
    if (is_staged && sender.shuttle.bytes != 0 && !involves_gpu()) add_shuttle(lane);
    lane.host_memory.push_back({block_});
    lane.is_read_by_peer = message_.is_send();
    // The ring is a pipe's flow control, and the first part's handshake serves for all staged ones.
    if (is_staged && (terms.is_pipe || message_.is_later_part)) return lane;
    // A halo that is written in place has no second buffer to alternate with.
    if (terms.mode == Mode::kStandard || !layout_.empty()) add_handshake(lane);
    return lane;
  }

  [[nodiscard]] std::string method() const override {
    if (ipc_) return ipc_->method();
    if (path_ == Path::kWritten) return "written directly";
    if (path_ == Path::kPulled) return "read directly";
    return involves_gpu() ? "staged through host memory" : "staged";
  }

  void check() override {
    if (!peer_file_->shows(peer_.presence)) throw peer_hung_up(message_.peer);
    if (!peer_file_->owner_is_alive())
      throw Error(MS_ERR_PEER, "rank ", message_.peer, " has died");
  }

  bool hang_up() noexcept override {
    if (block_.data() != nullptr) withdraw_buffer();
    if (!hung_up_.exchange(true)) SharedFile::own()->vanish(own_.presence);
    return true;
  }

  bool is_being_written() override {
    if (path_ != Path::kWritten || message_.is_send() || block_.data() == nullptr) return false;
    // Orders the sender's writes before the user's next use of the buffer.
    return __atomic_load_n(&flags().guard.is_writing, __ATOMIC_SEQ_CST) != 0;
  }

 private:
  enum class Path : std::uint8_t { kStaged, kWritten, kPulled };

  void take_block() {
    const std::size_t bytes =
        Staging({message_.bytes, message_.mode, message_.is_pipe, message_.is_part}).block_bytes();
    // A halo or a part lives long, and would only keep its block from others.
    const bool is_halo = message_.mode == Mode::kAlternating && !message_.may_be_pulled;
    std::optional<Arena::Block> block;
    if (wants_long_ring(message_)) block = arena_->take_ring();
    own_.has_long_ring = block ? 1 : 0;
    if (!block && !ipc_ && !is_halo && !message_.is_part) block = arena_->take_small(bytes);
    own_.block = block ? block->extent : SharedFile::own()->reserve(bytes);
    if (!block) return;
    own_.slab = block->slab;
    in_arena_ = arena_->find(SharedFile::own(), *block);
  }

  // Validates the peer's address first, since we later commit and release the block that it names.
  [[nodiscard]] std::shared_ptr<SharedFile> open_peer_file(const Terms& terms) const {
    constexpr std::size_t kHugePiece = std::size_t{1} << 30;
    auto file = SharedFile::open(peer_.file);
    const Extent block = message_.is_send() ? own_.block : peer_.block;
    const std::size_t least = Staging(terms).block_bytes();
    // The sender of a pipe may have allowed for larger pieces.
    std::size_t most = terms.is_pipe ? Staging({kHugePiece, {}, true}).block_bytes() : least;
    if ((message_.is_send() ? own_ : peer_).has_long_ring != 0) most = Arena::kLongestRing;
    if (block.bytes < least || block.bytes > round_up(most, page_size()) ||
        block.offset % page_size() != 0 || !(message_.is_send() || file->contains(block)) ||
        (terms.is_pipe && peer_.buffer.bytes != 0) ||
        (!layout_.empty() && message_.payload.regions().empty())) {
      throw Reader::damaged();
    }
    return file;
  }

  // The user is about to get the buffer back, so a late peer must not write it or trust its data.
  void withdraw_buffer() const {
    if (path_ == Path::kWritten && !message_.is_send()) {
      // Orders the withdrawal before the load of is_writing in is_being_written().
      __atomic_store_n(&flags().guard.is_withdrawn, 1, __ATOMIC_SEQ_CST);
    } else if (path_ == Path::kPulled && message_.is_send()) {
      // Only ever lower `filled`, or a second hang-up would validate a read made after the first.
      const std::uint64_t read = __atomic_load_n(&flags().drained, __ATOMIC_RELAXED);
      if (read >= __atomic_load_n(&flags().filled, __ATOMIC_RELAXED)) return;
      // Orders the lowered flag before the user's next writes to the buffer.
      __atomic_store_n(&flags().filled, read, __ATOMIC_SEQ_CST);
    }
  }

  [[nodiscard]] Flags& flags() const { return *reinterpret_cast<Flags*>(block_.data()); }

  [[nodiscard]] bool involves_gpu() const { return own_.is_on_gpu != 0 || peer_.is_on_gpu != 0; }

  Lane direct_lane(const Terms& terms) {
    Lane lane;
    if (!message_.is_send()) {
      lane.gate.flag = &flags().filled;
      return lane;
    }
    if (!peer_file_->shows(peer_.presence)) {
      lane.gate.flag = &flags().started;  // The peer has gone, so a start stalls and says why.
      return lane;
    }
    if (layout_.empty()) {
      mappings_.push_back(peer_file_->map({peer_.buffer.offset, terms.bytes}));
      lane.copy = message_.payload.pack(mappings_.back().data());
    } else {
      lane.copy = shared_layout::write_into(layout_, *peer_file_, message_, mappings_);
    }
    lane.bytes = terms.bytes;
    lane.guard = &flags().guard;
    lane.signal.flag = &flags().filled;
    return lane;
  }

  Lane pulled_lane(const Terms& terms) {
    Lane lane;
    if (message_.is_send()) {
      lane.signal.flag = &flags().filled;
      lane.close.flag = &flags().drained;
      return lane;
    }
    // The receiver rechecks `filled` after reading, in case the sender has withdrawn its buffer.
    lane.gate.flag = lane.close.flag = &flags().filled;
    lane.signal.flag = &flags().drained;
    if (!peer_file_->shows(peer_.presence)) return lane;  // A start will stall and say why.
    const Mapping& source =
        mappings_.emplace_back(peer_file_->map({peer_.buffer.offset, terms.bytes}));
    lane.copy = message_.payload.unpack(source.data());
    lane.bytes = terms.bytes;
    return lane;
  }

  [[nodiscard]] Lane staged_lane(const Terms& terms, const Staging& staging) const {
    std::byte* slots = block_.data() + staging.head_bytes;
    std::uint64_t* filled = &flags().filled;
    if (staging.is_inline) filled = reinterpret_cast<std::uint64_t*>(slots + kInlineBytes);
    const std::size_t filled_stride = staging.is_inline ? staging.slots.stride / sizeof *filled : 0;

    Lane lane;
    lane.bytes = terms.bytes;
    lane.pieces = staging.pieces;
    lane.piece_bytes = staging.slots.stride;
    lane.slots = staging.slots;
    lane.first_slot = slots;
    if (message_.is_send()) {
      if (staging.is_ring)
        lane.gate = {.flag = &flags().drained,
                     .lag = static_cast<std::int64_t>(staging.slots.count)};
      lane.copy = message_.payload.pack(slots);
      lane.staging = Lane::Staging::kTarget;
      lane.signal = {filled, filled_stride};
    } else {
      lane.gate = {filled, filled_stride};
      lane.copy = message_.payload.unpack(slots);
      lane.staging = Lane::Staging::kSource;
      if (staging.is_ring) lane.signal.flag = &flags().drained;
    }
    return lane;
  }

  void add_shuttle(Lane& lane) const {
    lane.shuttle = &arena_->shuttle(message_.peer);
    lane.shuttled = flags().shuttled.data();
    if (message_.is_send()) return;
    if (peer_.shuttle.bytes != Shuttle::kBytes || lane.bytes > Shuttle::kBytes)
      throw Reader::damaged();
    lane.shuttle->locate(Shuttle::kTheirs,
                         arena_->find(peer_file_, {peer_.shuttle, peer_.shuttle}));
  }

  // A staged send leaves at once, yet finishes only when its receive has started. That proves the
  // older slots free, and makes a program that would deadlock on a network do so on a laptop too.
  void add_handshake(Lane& lane) const {
    if (!message_.is_send()) {
      lane.open.flag = &flags().started;
    } else {
      (path_ == Path::kWritten ? lane.gate : lane.close).flag = &flags().started;
    }
  }

  Message message_;
  std::shared_ptr<Arena> arena_;
  Address own_{};
  Address peer_{};
  std::shared_ptr<SharedFile> peer_file_;
  std::span<std::byte> block_;
  std::byte* in_arena_ = nullptr;  // the block, if it lies in an arena
  Bytes layout_;                   // the receiver's regions, from shared_layout::describe
  std::vector<Mapping> mappings_;
  std::optional<IpcEnd> ipc_;
  Path path_ = Path::kStaged;
  std::atomic<bool> hung_up_{false};
};

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(bool uses_ipc) : uses_ipc_(uses_ipc) {}

  [[nodiscard]] std::string_view name() const override { return "shm"; }

  std::shared_ptr<Channel> open(const Message& message) override {
    return std::make_shared<ShmChannel>(message, uses_ipc_, arena_);
  }

  std::shared_ptr<void> allot(std::uint64_t& channels, Place place) override {
    channels = std::min(channels, (place.is_gpu() ? 1 : 4) * kUsualParts);
    return nullptr;
  }

 private:
  bool uses_ipc_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
};

}  // namespace

std::unique_ptr<Transport> make_shm_transport(bool uses_ipc) {
  return std::make_unique<ShmTransport>(uses_ipc);
}

}  // namespace ms
