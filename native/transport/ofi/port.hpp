// The protocol, as deferred work. A transfer is one start of a message, or one piece on a pipe:
//
//   receiver   the stream has rung  ->  add to the sender's word                    (clear to send)
//   sender     the stream has rung, and that add has come  ->  write the data
//              the write is over  ->  fetch-and-add on the receiver's word
//   receiver   its counter has the write and that fetch  ->  add to its own flag
//
// The fetch drops its old value into the sender's flag. A ready send has no clear-to-send, and an
// empty receive has no last step: the fetch goes straight to its flag.
//
// The receiver needs both of its counts. A write that has failed is over too, so only the write's
// own count proves that it came. That count may run ahead of the memory, so only the fetch, which
// follows the write's flush, proves that it can be seen.
//
// No later write can stand in for a lost one, as none is sent into a buffer before the receiver
// has finished with it. A receiver that alternates between two buffers has a bank for each: its
// own counter, regions and words.
//
// Neither side can release a write alone by running ahead, because each rings for a transfer only
// after its flag for the one before.
//
// A port holds the slots, counters and staging buffer for transfers that run one after another.
// Many pipes can share one, if their stream keeps them in order. A clear-to-send may then come
// early, from a peer whose turn is later. So it is not counted: the stream waits for it, and rings.
// It then does not wait for its flag between pieces, and relies on a peer's replies keeping order.
//
// The engine's lock guards all of this.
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

// A queue's counter, and what it will read once the queue has rung for a batch.
struct Cue {
  Counter counter;
  std::uint64_t count = 0;
};

// What ports draw on.
struct Nic {
  Endpoint& endpoint;
  Budget& budget;
  CounterPool& counters;
};

class Port {
 public:
  // For pipes, `message.bytes` is the largest piece of any.
  Port(Nic nic, const Message& message, std::shared_ptr<Ends> ends, std::uint64_t number);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  [[nodiscard]] std::uint64_t number() const { return number_; }

  // Takes the slots and counters. Apart, so that the destructor undoes a failure.
  void reserve();
  // Then takes the staging buffer and the registrations.
  void open(std::size_t bytes, bool is_shared);

  [[nodiscard]] Bytes address(std::size_t end) const;
  Lane connect(std::size_t end, const Terms& terms, std::string_view peer_address);
  // Makes that lane ring: at the card's doorbell, or in a word that relay() passes on.
  void set_ringing(std::size_t end, Lane& lane, bool is_relayed);

  // These are fixed once it is connected.
  [[nodiscard]] std::string method() const;
  [[nodiscard]] bool has_work() const { return slots_per_transfer_ > 0; }
  [[nodiscard]] bool follows_queue() const { return needs_ring() && !has_own_doorbell_; }

  // Arms the next start. Returns false if it must be called again, when there is more room.
  bool arm(const Cue& cue);

  // A pipe's arm() only adds to these, and arm_pieces() arms as many as there is room for.
  [[nodiscard]] Pieces& pieces() { return pieces_; }
  // Returns whether it armed any.
  bool arm_pieces();

  // Passes on the stream's rings. Returns whether an armed transfer still waits for one.
  bool relay();

  // Returns how many armed transfers have not finished.
  std::size_t repay_finished();

  // Both throw a failure. The first is for a stream that is stuck, the second for finished work.
  void check();
  void verify();

  // No peer can write to it any more, and nothing more is armed.
  void revoke();
  // Once revoked: fires what is armed, if that can disturb no peer. Returns whether the provider
  // will then soon be done with it.
  bool drain();
  // Whether the provider holds no work of ours.
  [[nodiscard]] bool is_settled();

 private:
  struct Transfer {
    std::size_t end;
    std::uint64_t number;  // among its end's, from 1
    std::size_t bytes;
    std::size_t bank;
    std::uint64_t base;  // what the bank's counter has had from the transfers before it
    Cue cue;
  };

  struct Bank {
    // The counter comes first, since it must be dropped after the regions.
    Counter counter;
    Owned<fid_mr> data;
    Owned<fid_mr> words;
    std::uint64_t total = 0;  // what the counter will have had from all the armed transfers
  };

  [[nodiscard]] bool needs_ring() const { return message_.is_send() || has_handshake_; }
  [[nodiscard]] bool raises_own_flag() const { return !message_.is_send() && message_.bytes > 0; }
  [[nodiscard]] std::uint64_t permissions() const;
  [[nodiscard]] std::uint64_t counts_per_transfer() const;
  [[nodiscard]] Threshold released(const Transfer& transfer) const;
  [[nodiscard]] Threshold landed(const Transfer& transfer) const;
  [[nodiscard]] Words& words_of(const Transfer& transfer) const;
  [[nodiscard]] bool has_finished(const Transfer& transfer) const;

  bool arm_transfer(std::size_t end, std::size_t bytes, const Cue& cue);
  bool arm_send(const Transfer& transfer, std::size_t item);
  bool arm_receive(const Transfer& transfer, std::size_t item);
  bool has_lost_a_write();
  void throw_failure() const;

  Nic nic_;
  Message message_;
  std::shared_ptr<Ends> ends_;
  std::uint64_t number_;
  Receipt* receipt_;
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

  std::deque<Transfer> unfinished_;  // the last perhaps armed only in part
  std::size_t unarmed_items_ = 0;    // of that last one
  std::size_t unrung_ = 0;           // at the end of them, whose rings have not been relayed
  std::size_t loans_ = 0;            // transfers that are armed on borrowed slots
  Pieces pieces_;

  bool has_bad_data_ = false;
  int reads_due_ = 0;    // by verify()
  int short_reads_ = 0;  // of the counter, for the first unfinished transfer
  Time last_read_{};

  std::array<Bank, 2> banks_;
  Owned<fid_mr> pinned_source_;
  Owned<fid_mr> pinned_flags_;
};

}  // namespace ms::ofi
