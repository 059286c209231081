// A port runs transfers as libfabric deferred work. It holds the trigger slots, counters and
// staging buffer for one transfer at a time: one start of a message, or one piece on a pipe. The
// engine's lock guards every port. The protocol, in which "rung" means rung the doorbell, is:
//
//   receiver   the stream has rung  ->  add to the sender's word                    (clear to send)
//   sender     the stream has rung, and that add has come  ->  write the data
//              the write is over  ->  fetch-and-add on the receiver's word
//   receiver   its counter has the write and that fetch  ->  add to its own flag
//
// The fetch puts the old value into the sender's flag. A ready send has no clear-to-send. An empty
// receive has no last step, as the fetch goes straight to its flag.
//
// The receiver must count both the write and the fetch. A failed write also releases the fetch, so
// only the write's own count proves that it came. That count may run ahead of the memory, so only
// the fetch, which follows the write's flush, proves that the data is visible.
//
// A later write cannot be counted in place of a lost one, as none is sent into a buffer before the
// receiver has finished with it. A receiver that alternates between two buffers has a "bank" for
// each, with its own counter, memory regions and words. Neither side can release a write alone by
// running ahead, because each rings for a transfer only after its flag shows the previous one.
//
// Many pipes can share a port if their stream keeps them in order. A clear-to-send may then come
// early, from a peer whose turn is later, so the counter does not count it: the stream waits for it
// and then rings. Such a stream does not wait for its flag between pieces, and relies on each
// peer's replies arriving in order.
#pragma once

#include <deque>
#include <memory>

#include "base/clock.hpp"
#include "transport/ofi/budget.hpp"
#include "transport/ofi/counters.hpp"
#include "transport/ofi/ends.hpp"
#include "transport/ofi/pieces.hpp"
#include "transport/wire_buffer.hpp"

namespace ms::ofi {

// A queue's counter, and the value that it will have once the queue has rung for a batch.
struct QueueThreshold {
  Counter counter;
  std::uint64_t count = 0;
};

struct Nic {
  Endpoint& endpoint;
  Budget& budget;
  CounterPool& counters;
};

class Port : NonCopyable {
 public:
  // For pipes, `message.bytes` is the largest piece of any of them.
  Port(Nic nic, const Message& message, std::shared_ptr<Ends> ends, std::uint64_t number);
  ~Port();

  [[nodiscard]] std::uint64_t number() const { return number_; }

  // Takes the slots and counters. It is not in the constructor, so that ~Port undoes a failure.
  void reserve();
  // Call this after reserve(). It allocates the staging buffer and registers the memory.
  void open(std::size_t bytes, bool is_shared);

  [[nodiscard]] Bytes address(std::size_t end) const;
  Lane connect(std::size_t end, const Terms& terms, std::string_view peer_address);
  // Makes the lane ring the NIC's doorbell or, if `is_relayed`, raise a word that relay() polls.
  void set_ringing(std::size_t end, Lane& lane, bool is_relayed);

  // These three do not change once the port is connected.
  [[nodiscard]] std::string method() const;
  [[nodiscard]] bool has_work() const { return slots_per_transfer_ > 0; }
  [[nodiscard]] bool follows_queue() const { return needs_ring() && !has_own_doorbell_; }

  // Arms the next start. Returns false if it must be called again, when there is more room.
  bool arm(const QueueThreshold& cue);

  // For a pipe, arm() adds a start's pieces to this list, and arm_pieces() arms as many as fit.
  [[nodiscard]] Pieces& pieces() { return pieces_; }
  bool arm_pieces();  // Returns whether it armed any.
  [[nodiscard]] bool awaits_pieces() const { return pieces_.has_open_start() && !is_revoked_; }

  // Adds the stream's rings to the counter. Returns whether an armed transfer still awaits a ring.
  bool relay();

  // Returns borrowed slots to the budget. The result is the number of unfinished transfers.
  std::size_t reap_finished();

  // Both throw the port's failure. check() is for a stuck stream, and verify() for finished work.
  void check();
  void verify();

  void revoke();  // Closes the memory regions to peers, and stops arming.
  // After revoke(), fires the armed work if that can disturb no peer. Returns whether the provider
  // will then soon be done with the port.
  bool drain();
  [[nodiscard]] bool is_settled();  // Whether the provider holds none of the port's work.

 private:
  struct Transfer {
    std::size_t end;
    std::uint64_t number;  // among the transfers of its end, from 1
    std::size_t bytes;
    std::size_t bank;
    std::uint64_t base;  // what earlier transfers add to the bank's counter
    QueueThreshold cue;
  };

  struct Bank {
    Counter counter;  // Declared first, as it must be destroyed after the regions.
    Owned<fid_mr> data;
    Owned<fid_mr> words;
    std::uint64_t total = 0;  // the counter's value once all the armed transfers have finished
  };

  [[nodiscard]] bool needs_ring() const { return message_.is_send() || has_handshake_; }
  [[nodiscard]] bool raises_own_flag() const { return !message_.is_send() && message_.bytes > 0; }
  [[nodiscard]] std::uint64_t permissions() const;
  [[nodiscard]] std::uint64_t counts_per_transfer() const;
  [[nodiscard]] Threshold released(const Transfer& transfer) const;
  [[nodiscard]] Threshold landed(const Transfer& transfer) const;
  [[nodiscard]] Words& words_of(const Transfer& transfer) const;
  [[nodiscard]] bool has_finished(const Transfer& transfer) const;

  bool arm_transfer(std::size_t end, std::size_t bytes, const QueueThreshold& cue);
  bool arm_send(const Transfer& transfer, std::size_t item);
  bool arm_receive(const Transfer& transfer, std::size_t item);
  bool has_lost_a_write();
  void throw_failure() const;

  Nic nic_;
  Message message_;
  std::shared_ptr<Ends> ends_;
  std::uint64_t number_;
  WorkContexts* receipt_;
  std::unique_ptr<WireBuffer> buffer_;

  bool has_handshake_;
  bool has_own_doorbell_;
  bool is_shared_ = false;
  bool is_relayed_ = false;
  bool is_revoked_ = false;
  bool is_drained_ = false;
  std::uint64_t writes_per_transfer_ = 0;
  std::size_t slots_per_transfer_ = 0;
  fi_addr_t self_ = FI_ADDR_UNSPEC;

  std::deque<Transfer> unfinished_;  // The last may be only partly armed.
  std::size_t unarmed_items_ = 0;    // work items that the last transfer still lacks
  std::size_t unrung_ = 0;           // the newest transfers, whose rings are not yet relayed
  std::size_t loans_ = 0;            // transfers that are armed on borrowed slots
  Pieces pieces_;

  bool has_bad_data_ = false;
  int reads_due_ = 0;    // how many more times verify() must read the error counts
  int short_reads_ = 0;  // consecutive reads that found the oldest transfer's count too low
  Time last_read_{};

  std::array<Bank, 2> banks_;
  Owned<fid_mr> pinned_source_;
  Owned<fid_mr> pinned_flags_;
};

}  // namespace ms::ofi
