#include "transport/ofi/port.hpp"

#include "gpu/memory.hpp"

namespace ms::ofi {
namespace {

// An atomic add reads its target too, so it needs both permissions.
constexpr std::uint64_t kForAtomics = FI_REMOTE_WRITE | FI_REMOTE_READ;

std::uint64_t parts(std::size_t bytes, std::size_t largest) {
  return (bytes + largest - 1) / largest;
}

// Acquire: orders what the stream or the NIC did before raising the word, before what we do next.
std::uint64_t load(const std::uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }

std::uint64_t key_of(const Owned<fid_mr>& region) { return region ? fi_mr_key(region.get()) : 0; }

Error lost_write() {
  return Error(MS_ERR_TRANSPORT, "the network lost a write, so the data is not valid");
}

}  // namespace

// A receive counts as standard until connect() finds that its sender is in ready mode. The queue
// rings only once, after its batch's first rounds, so later rounds need their own doorbells.
Port::Port(Nic nic, const Message& message, std::shared_ptr<Ends> ends, std::uint64_t number)
    : nic_(nic),
      message_(message),
      ends_(std::move(ends)),
      number_(number),
      receipt_(nic.endpoint.take_receipt()),
      has_handshake_(message.mode == Mode::kStandard),
      has_own_doorbell_(!message.is_in_first_round || message.is_pipe ||
                        (message.is_send() && has_handshake_)) {}

Port::~Port() {
  nic_.budget.repay(loans_ * slots_per_transfer_);
  nic_.budget.unreserve(slots_per_transfer_);
  nic_.endpoint.return_receipt(receipt_);
}

void Port::reserve() {
  const std::size_t largest = nic_.endpoint.largest_write();
  if (message_.is_pipe && message_.bytes > largest) {
    throw Error(MS_ERR_TRANSPORT, "the NIC writes at most ", largest,
                " bytes at once, which is less than a piece of a pipe");
  }
  writes_per_transfer_ = parts(message_.bytes, largest);
  const std::size_t slots = message_.is_send()
                                ? writes_per_transfer_ + 1
                                : (has_handshake_ ? 1 : 0) + (raises_own_flag() ? 1 : 0);
  nic_.budget.reserve(slots);
  slots_per_transfer_ = slots;
  if (!message_.is_send() && !raises_own_flag() && permissions() == 0) return;
  for (Bank& bank : std::span(banks_).first(ends_->banks())) bank.counter = nic_.counters.take();
}

void Port::open(std::size_t bytes, bool is_shared) {
  Endpoint& endpoint = nic_.endpoint;
  const Provider& provider = endpoint.provider();
  message_.bytes = bytes;
  is_shared_ = is_shared;
  // Where a GPU needs a flush to see what the NIC wrote, the NIC writes the host's memory.
  const bool reaches_gpu = (provider.extra_capabilities & FI_HMEM) != 0 &&
                           (message_.is_send() || gpu::orders_nic_writes(message_.place));
  const bool is_private = !message_.is_send() && provider.writes_outlast_regions;
  buffer_ = std::make_unique<WireBuffer>(message_, reaches_gpu, is_private);
  const WireBuffer& buffer = *buffer_;

  if (message_.is_send()) {
    if (bytes > 0) pinned_source_ = endpoint.pin(buffer.memory(), buffer.place(), FI_WRITE);
    pinned_flags_ = endpoint.pin(ends_->memory(), {}, FI_READ);
    if (!has_handshake_) return;
    fid_cntr* counter = is_shared ? nullptr : banks_[0].counter.get();
    banks_[0].words = endpoint.expose(ends_->memory(), {}, kForAtomics, counter);
    return;
  }
  self_ = endpoint.peer(endpoint.name());
  for (Bank& bank : std::span(banks_).first(ends_->banks())) {
    fid_cntr* counter = raises_own_flag() ? bank.counter.get() : nullptr;
    bank.words = endpoint.expose(ends_->memory(), {}, kForAtomics, counter);
    if (bytes == 0) continue;
    bank.data = endpoint.expose(buffer.memory(), buffer.place(), FI_REMOTE_WRITE, counter);
  }
}

Bytes Port::address(std::size_t end) const {
  Keys keys{.bank_count = ends_->banks(), .largest_write = nic_.endpoint.largest_write()};
  for (std::size_t bank = 0; bank < keys.bank_count; ++bank) {
    const Words& words = ends_->words(end, bank);
    const bool is_direct = !message_.is_send() && !raises_own_flag();
    keys.banks[bank] = {key_of(banks_[bank].data), key_of(banks_[bank].words),
                        ends_->offset_of(is_direct ? words.flag : words.arrivals)};
  }
  return Writer().put(keys).put_text(nic_.endpoint.name()).take();
}

Lane Port::connect(std::size_t end, const Terms& terms, std::string_view peer_address) {
  Reader reader(peer_address);
  const auto keys = reader.get<Keys>();
  if (keys.largest_write == 0 || keys.bank_count - 1 >= keys.banks.size()) throw Reader::damaged();
  (*ends_)[end] = {terms, nic_.endpoint.peer(reader.get_text()), keys};

  Words& words = ends_->words(end);
  Lane lane = buffer_->lane(message_, terms);
  lane.host_memory.push_back({ends_->memory()});
  if (message_.is_send()) {
    if (message_.is_pipe) lane.gate = is_shared_ ? Gate{&words.arrivals} : Gate{&words.flag, 0, 1};
    lane.close.flag = &words.flag;
    return lane;
  }
  writes_per_transfer_ = parts(terms.bytes, keys.largest_write);
  if (has_handshake_ && terms.mode != Mode::kStandard) {
    has_handshake_ = false;
    nic_.budget.unreserve(1);
    --slots_per_transfer_;
  }
  const std::size_t stride = ends_->banks() > 1 ? sizeof(Words) / sizeof(std::uint64_t) : 0;
  lane.gate = {.flag = &words.flag, .slot_stride = stride, .lag = -1};
  if (raises_own_flag()) lane.early = {.flag = &words.arrivals, .lag = -1};
  return lane;
}

void Port::set_ringing(std::size_t end, Lane& lane, bool is_relayed) {
  if (!needs_ring() || !has_own_doorbell_) return;
  is_relayed_ = is_relayed;
  (message_.is_send() ? lane.signal : lane.open) =
      is_relayed ? Signal{&ends_->words(end).rings}
                 : doorbell_of(nic_.endpoint.provider(), banks_[0].counter, lane);
}

std::string Port::method() const {
  const auto counters = std::ranges::count_if(banks_, [](auto& bank) { return !!bank.counter; });
  const char* doorbell = has_own_doorbell_ ? "its own doorbell" : "the queue's doorbell";
  return text(buffer_->method(nic_.endpoint.provider().name), " (slots: ", slots_per_transfer_,
              ", counters: ", counters, ", ", needs_ring() ? doorbell : "no doorbell",
              is_shared_ ? ", all shared with other pipes)" : ")");
}

// Counts what releases a transfer on the port's own counter: a ring, a clear-to-send, both or none.
std::uint64_t Port::permissions() const {
  const bool counts_clears = message_.is_send() && has_handshake_ && !is_shared_;
  return (needs_ring() && has_own_doorbell_ ? 1 : 0) + (counts_clears ? 1 : 0);
}

// A receiver's counter also counts the sender's fetch and the add to its own flag.
std::uint64_t Port::counts_per_transfer() const {
  return permissions() + writes_per_transfer_ + (raises_own_flag() ? 2 : 0);
}

Threshold Port::released(const Transfer& transfer) const {
  if (permissions() == 0) return {transfer.cue.counter.get(), transfer.cue.count};
  return {banks_[transfer.bank].counter.get(), transfer.base + permissions()};
}

Threshold Port::landed(const Transfer& transfer) const {
  const std::uint64_t arrivals = writes_per_transfer_ + (message_.is_send() ? 0 : 1);
  if (arrivals == 0) return released(transfer);
  return {banks_[transfer.bank].counter.get(), transfer.base + permissions() + arrivals};
}

Words& Port::words_of(const Transfer& transfer) const {
  return ends_->words(transfer.end, transfer.bank);
}

bool Port::has_finished(const Transfer& transfer) const {
  return load(words_of(transfer).flag) >= transfer.number + (message_.is_send() ? 0 : 1);
}

// A finished transfer's work has all fired, and its slots are free again.
std::size_t Port::reap_finished() {
  while (!unfinished_.empty() && has_finished(unfinished_.front())) {
    unfinished_.pop_front();
    reads_due_ = 2;  // Older libfabric returns a read's answer only at the next read.
    short_reads_ = 0;
  }
  const std::size_t loans = std::max<std::size_t>(unfinished_.size(), 1) - 1;
  if (loans < loans_) nic_.budget.repay((loans_ - loans) * slots_per_transfer_);
  loans_ = std::min(loans_, loans);
  return unfinished_.size();
}

bool Port::arm(const QueueThreshold& cue) {
  if (is_revoked_ || receipt_->error) return true;  // The stream will stall, and check() says why.
  if (!message_.is_pipe) return arm_transfer(0, (*ends_)[0].terms.bytes, cue);
  const bool is_added = pieces_.add_start();
  arm_pieces();
  return is_added;
}

bool Port::arm_pieces() {
  constexpr std::size_t kMostAhead = 16;  // so that an idle pipe does not hoard the spare slots
  bool moved = false;
  while (!pieces_.empty() && !is_revoked_ && !receipt_->error &&
         (unarmed_items_ > 0 || reap_finished() <= kMostAhead) &&
         arm_transfer(pieces_.front().pipe, pieces_.front().bytes, {})) {
    pieces_.pop();
    moved = true;
  }
  return moved;
}

bool Port::arm_transfer(std::size_t end, std::size_t bytes, const QueueThreshold& cue) {
  if (unarmed_items_ == 0) {
    const std::size_t unfinished = reap_finished();
    if (unfinished > nic_.endpoint.provider().most_starts_ahead) return false;
    if (unfinished > 0 && !nic_.budget.borrow(slots_per_transfer_)) return false;
    loans_ += unfinished > 0 ? 1 : 0;
    const std::uint64_t number = ++(*ends_)[end].transfers;
    const std::size_t bank = (number - 1) % ends_->banks();
    unfinished_.push_back(
        {end, number, bytes, bank, banks_[bank].total, follows_queue() ? cue : QueueThreshold{}});
    banks_[bank].total += counts_per_transfer();
    unarmed_items_ = slots_per_transfer_;
    unrung_ += is_relayed_ ? 1 : 0;
  }
  try {
    for (const Transfer& transfer = unfinished_.back(); unarmed_items_ > 0; --unarmed_items_) {
      const std::size_t item = slots_per_transfer_ - unarmed_items_;
      if (!(message_.is_send() ? arm_send(transfer, item) : arm_receive(transfer, item))) {
        return false;
      }
    }
  } catch (const Error& error) {
    receipt_->error = error;
  }
  return true;
}

bool Port::arm_send(const Transfer& transfer, std::size_t item) {
  const End& end = (*ends_)[transfer.end];
  const Keys::Bank& keys = end.peer_keys.banks[(transfer.number - 1) % end.peer_keys.bank_count];
  if (item == writes_per_transfer_) {
    return nic_.endpoint.arm_add(receipt_->remote_add, landed(transfer),
                                 {end.peer, keys.word, keys.word_offset}, end.peer_keys.bank_count,
                                 &words_of(transfer).flag);
  }
  const WireBuffer& buffer = *buffer_;
  const std::size_t largest = nic_.endpoint.largest_write();
  const std::size_t done = item * largest;
  const std::size_t offset = WireBuffer::offset_at_receiver(end.terms, transfer.number) + done;
  return nic_.endpoint.arm_write(
      receipt_->write, released(transfer),
      buffer.memory().subspan(done, std::min(transfer.bytes - done, largest)), buffer.place(),
      {end.peer, keys.data, offset}, banks_[0].counter.get());
}

bool Port::arm_receive(const Transfer& transfer, std::size_t item) {
  if (has_handshake_ && item == 0) {
    const End& end = (*ends_)[transfer.end];
    const Keys::Bank& keys = end.peer_keys.banks[0];
    return nic_.endpoint.arm_add(receipt_->remote_add, released(transfer),
                                 {end.peer, keys.word, keys.word_offset}, 1);
  }
  const Remote flag{self_, key_of(banks_[transfer.bank].words),
                    ends_->offset_of(words_of(transfer).flag)};
  return nic_.endpoint.arm_add(receipt_->local_add, landed(transfer), flag, ends_->banks());
}

bool Port::relay() {
  if (is_revoked_) return false;
  for (; unrung_ > 0; --unrung_) {
    const Transfer& transfer = unfinished_[unfinished_.size() - unrung_];
    if (load(words_of(transfer).rings) < transfer.number) return true;
    fi_cntr_add(banks_[0].counter.get(), 1);
  }
  return false;
}

// A write is lost if the sender's fetch has come but the counter stays below its threshold. Older
// libfabric answers a read with the value at the previous read, so it takes three reads to be sure.
bool Port::has_lost_a_write() {
  constexpr int kReads = 3;
  constexpr Duration kPause = 300ms;  // The sender has the better error, so let it fail first.
  if (!raises_own_flag() || is_revoked_ || reap_finished() == 0) return false;
  const Transfer& transfer = unfinished_.front();
  if (load(words_of(transfer).arrivals) <= transfer.number) return false;
  if (Clock::now() - last_read_ < kPause) return false;
  const Threshold threshold = landed(transfer);
  short_reads_ = fi_cntr_read(threshold.counter) < threshold.count ? short_reads_ + 1 : 0;
  last_read_ = Clock::now();
  return short_reads_ >= kReads;
}

void Port::throw_failure() const {
  if (!receipt_->error) return;
  throw Error(receipt_->error->status(), receipt_->error->what(),
              is_shared_ ? "; it may concern another of the request's peers" : "");
}

void Port::check() {
  if (!receipt_->error && has_lost_a_write()) receipt_->error = lost_write();
  throw_failure();
}

// A receiver's own failures leave its transfer unfinished, and check() finds them. But if the NIC
// counts a write that failed on arrival as an error, the flag rises, and only this check can tell.
void Port::verify() {
  reap_finished();
  const auto has_errors = [](const Bank& bank) {
    return bank.counter && fi_cntr_readerr(bank.counter.get()) > 0;
  };
  if (reads_due_ > 0 && raises_own_flag()) {
    --reads_due_;
    has_bad_data_ |= std::ranges::any_of(banks_, has_errors);
  }
  if (has_bad_data_) receipt_->error = lost_write();
  if (has_bad_data_ || message_.is_send()) throw_failure();
}

void Port::revoke() {
  is_revoked_ = true;
  for (Bank& bank : banks_) {
    bank.data.reset();
    bank.words.reset();
  }
}

// Firing a receiver's local adds is harmless: they fail, because revoke() closed their region.
bool Port::drain() {
  if (nic_.endpoint.provider().is_software) return false;
  if (reap_finished() == 0) return true;
  if (!raises_own_flag() || receipt_->remote_add.unreported > 0) return false;
  if (std::exchange(is_drained_, true)) return true;
  for (const Bank& bank : std::span(banks_).first(ends_->banks())) {
    fi_cntr_add(bank.counter.get(), bank.total);
  }
  return true;
}

bool Port::is_settled() {
  if (nic_.endpoint.provider().is_software) return reap_finished() == 0;
  return receipt_->write.unreported + receipt_->remote_add.unreported +
             receipt_->local_add.unreported ==
         0;
}

}  // namespace ms::ofi
