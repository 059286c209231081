#include "transport/ofi/protocol.hpp"

#include <utility>

#include "base/clock.hpp"
#include "gpu/memory.hpp"

namespace ms::ofi {
namespace {

std::uint64_t parts(std::size_t bytes, std::size_t largest) {
  return (bytes + largest - 1) / largest;
}

std::span<std::byte> bytes_of(std::uint64_t& word) {
  return std::as_writable_bytes(std::span(&word, 1));
}

}  // namespace

End::End(Endpoint& endpoint, Budget& budget, const Message& message, std::uint64_t number)
    : endpoint_(endpoint),
      budget_(budget),
      number_(number),
      message_(message),
      buffer_(message,
              (endpoint.provider().extra_capabilities & FI_HMEM) != 0 &&
                  (message.is_send() || gpu::orders_nic_writes(message.place)),
              !message.is_send() && endpoint.provider().writes_outlast_regions),
      receipt_(endpoint.take_receipt()) {
  words_->flag = message.is_send() ? 0 : 1;
}

End::~End() {
  budget_.repay(loans_ * slots_per_start_);
  budget_.unreserve(slots_per_start_);
  endpoint_.return_receipt(receipt_);
}

void End::reserve(std::size_t slots) {
  budget_.reserve(slots);
  slots_per_start_ = slots;
}

void End::open() {
  // A receive counts as standard until its peer turns out to be ready.
  const bool has_handshake = message_.mode == MS_MODE_STANDARD;
  // The queue rings once, after the batch's first rounds. Later rounds ring for themselves.
  has_own_doorbell_ =
      !message_.is_in_first_round || message_.is_pipe || (message_.is_send() && has_handshake);
  if (message_.is_pipe && message_.bytes > endpoint_.largest_write()) {
    throw Error(MS_ERR_TRANSPORT, "the NIC writes at most ", endpoint_.largest_write(),
                " bytes at once, which is less than a piece of a pipe");
  }

  if (message_.is_send()) {
    writes_per_start_ = parts(message_.bytes, endpoint_.largest_write());
    reserve(writes_per_start_ + 1);
    // The provider registers a source by itself when it arms. If it cannot, match should say so.
    if (buffer_.place().is_gpu() && message_.bytes > 0) {
      endpoint_.expose(buffer_.memory(), buffer_.place(), FI_WRITE, nullptr);
    }
    counter_ = endpoint_.open_counter();
    if (has_handshake) {
      flag_region_ =
          endpoint_.expose(bytes_of(words_->counted), {}, FI_REMOTE_WRITE, counter_.get());
    }
    return;
  }
  reserve(has_handshake ? 1 : 0);
  if (has_handshake && has_own_doorbell_) counter_ = endpoint_.open_counter();
  flag_region_ =
      endpoint_.expose(bytes_of(words_->flag), {}, FI_REMOTE_WRITE | FI_REMOTE_READ, nullptr);
  if (message_.bytes == 0) return;
  if (endpoint_.provider().errors_release_work) landed_ = endpoint_.open_counter();
  data_region_ =
      endpoint_.expose(buffer_.memory(), buffer_.place(), FI_REMOTE_WRITE, landed_.get());
}

Bytes End::address() const {
  const auto key = [](const Owned<fid_mr>& region) { return region ? fi_mr_key(region.get()) : 0; };
  const Keys keys{key(data_region_), key(flag_region_), endpoint_.largest_write()};
  return Writer().put(keys).put_text(endpoint_.name()).take();
}

Lane End::connect(const Terms& terms, std::string_view peer_address) {
  Reader reader(peer_address);
  peer_keys_ = reader.get<Keys>();
  if (peer_keys_.largest_write == 0) throw Reader::damaged();
  peer_ = endpoint_.peer(reader.get_text());
  terms_ = terms;

  Lane lane = buffer_.lane(message_, terms);
  lane.host_memory.push_back({words_.span()});
  if (message_.is_send()) {
    if (has_own_doorbell_) lane.signal = counter_->doorbell(lane);
    if (message_.is_pipe) lane.gate = {.flag = &words_->flag, .lag = 1};
    lane.close.flag = &words_->flag;
    return lane;
  }
  writes_per_start_ = parts(terms.bytes, peer_keys_.largest_write);
  if (terms.mode != MS_MODE_STANDARD) {
    budget_.unreserve(std::exchange(slots_per_start_, 0));
    counter_.reset();
  }
  if (counter_) lane.open = counter_->doorbell(lane);
  lane.gate = {.flag = &words_->flag, .lag = -1};
  return lane;
}

std::string End::method() const {
  const int counters = (counter_ ? 1 : 0) + (landed_ ? 1 : 0);
  const char* doorbell = has_own_doorbell_ ? "its own doorbell" : "the queue's doorbell";
  return text(buffer_.method(endpoint_.provider().name), " (slots: ", slots_per_start_,
              ", counters: ", counters, ", ", has_work() ? doorbell : "no doorbell", ")");
}

std::uint64_t End::finishes() const {
  return __atomic_load_n(&words_->flag, __ATOMIC_ACQUIRE) - (message_.is_send() ? 0 : 1);
}

// A finished start's work has all fired, and its slots are free again.
std::uint64_t End::repay_finished() {
  const std::uint64_t unfinished = armed_ - std::min(armed_, finishes());
  const std::uint64_t loans = std::max<std::uint64_t>(unfinished, 1) - 1;
  if (loans < loans_) budget_.repay((std::exchange(loans_, loans) - loans) * slots_per_start_);
  return unfinished;
}

bool End::arm(const Cue& cue) {
  if (is_revoked_ || receipt_->error) return true;  // the stream will stall, and learn why
  if (!message_.is_pipe) return arm_transfer(cue, terms_.bytes);
  const bool is_added = pieces_.add_start();
  arm_pieces();
  return is_added;
}

bool End::arm_pieces() {
  constexpr std::uint64_t kMostAhead = 16;  // so that an idle pipe does not hoard the spare slots
  bool moved = false;
  while (!pieces_.empty() && !is_revoked_ && !receipt_->error && repay_finished() <= kMostAhead &&
         arm_transfer({}, pieces_.front())) {
    pieces_.pop();
    moved = true;
  }
  return moved;
}

bool End::arm_transfer(const Cue& cue, std::size_t bytes) {
  if (unarmed_items_ == 0) {
    const std::uint64_t unfinished = repay_finished();
    if (unfinished > endpoint_.provider().most_starts_ahead) return false;
    if (unfinished > 0 && !budget_.borrow(slots_per_start_)) return false;
    loans_ += unfinished > 0 ? 1 : 0;
    ++armed_;
    unarmed_items_ = slots_per_start_;
    if (follows_queue()) cue_ = cue.counter;
  }
  try {
    for (; unarmed_items_ > 0; --unarmed_items_) {
      if (!arm_operation(slots_per_start_ - unarmed_items_, armed_, cue, bytes)) return false;
    }
  } catch (const Error& error) {
    receipt_->error = error;
  }
  return true;
}

bool End::arm_operation(std::size_t index, std::uint64_t start, const Cue& cue, std::size_t bytes) {
  const Remote peer_flag{peer_, peer_keys_.flag, 0};
  const Threshold on_cue{cue.counter.get(), cue.count};
  if (!message_.is_send()) {
    const Threshold started = counter_ ? Threshold{counter_.get(), start} : on_cue;
    return endpoint_.arm_increment(*receipt_, started, peer_flag, nullptr);
  }

  const std::uint64_t permissions =
      (has_own_doorbell_ ? 1 : 0) + (terms_.mode == MS_MODE_STANDARD ? 1 : 0);
  const std::uint64_t before = (start - 1) * (permissions + writes_per_start_);
  const Threshold released =
      permissions > 0 ? Threshold{counter_.get(), before + permissions} : on_cue;
  if (index == writes_per_start_) {
    const Threshold delivered{counter_.get(), before + permissions + writes_per_start_};
    return endpoint_.arm_increment(*receipt_, index > 0 ? delivered : released, peer_flag,
                                   &words_->flag);
  }
  const std::size_t done = index * endpoint_.largest_write();
  const auto part =
      buffer_.memory().subspan(done, std::min(bytes - done, endpoint_.largest_write()));
  const Remote target{peer_, peer_keys_.data, WireBuffer::offset_at_receiver(terms_, start) + done};
  return endpoint_.arm_write(*receipt_, released, part, target, *counter_);
}

bool End::is_settled() {
  if (repay_finished() > 0) return false;
  cue_.reset();
  return true;
}

void End::check() const {
  if (receipt_->error) throw Error(*receipt_->error);
}

// Every flag must have had its writes. A later start's write could stand in for a lost one, but
// only until its own flag comes. So once the count has been short, it has to stay level for a
// while.
bool End::have_all_landed() const {
  if (!landed_) return true;
  const auto is_level = [&] {
    const std::uint64_t expected = finishes() * writes_per_start_;
    fi_cntr_read(landed_->get());  // older providers answer with the value at the previous read
    return fi_cntr_read(landed_->get()) >= expected;
  };
  if (is_level()) return true;
  const Time deadline = Clock::now() + 200ms;
  for (Time last_short = Clock::now(); Clock::now() - last_short < 50ms;) {
    if (!is_level()) last_short = Clock::now();
    if (last_short > deadline) return false;
  }
  return true;
}

void End::verify() {
  check();
  const std::uint64_t finished = finishes();
  if (!endpoint_.provider().errors_release_work || std::exchange(verified_, finished) == finished) {
    return;
  }
  if (message_.is_send() ? fi_cntr_readerr(counter_->get()) == 0 : have_all_landed()) return;
  receipt_->error.emplace(MS_ERR_TRANSPORT, "the network lost a write, so the data is not valid");
  check();
}

void End::revoke() {
  is_revoked_ = true;
  data_region_.reset();
  flag_region_.reset();
}

}  // namespace ms::ofi
