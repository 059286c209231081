// One end of a channel, as deferred work. For start n:
//
//   receiver   queue's trigger  ->  add 1 to the sender's counter       (clear to send)
//   sender     its counter has the stream's ring and that add  ->  write the data
//              its counter has the write's delivery  ->  fetch-and-add on the receiver's flag
//
// The one fetch finishes both ends: it raises the receiver's flag, and drops the old value into
// the sender's. A ready send has no clear-to-send, and its write hangs on the queue's trigger.
//
// Neither side can release a write alone by running ahead, because each rings for start n + 1
// only after its flag for start n, which follows that start's write.
//
// Each piece of a pipe is such a start. It has its own doorbell, and so may be armed at any time.
//
// The engine's lock guards all of this.
#pragma once

#include <optional>

#include "transport/ofi/budget.hpp"
#include "transport/ofi/endpoint.hpp"
#include "transport/ofi/pieces.hpp"
#include "transport/transport.hpp"
#include "transport/wire_buffer.hpp"

namespace ms::ofi {

// A queue's counter, and what it will read once the queue has rung for a batch.
struct Cue {
  std::shared_ptr<Counter> counter;
  std::uint64_t count = 0;
};

class End {
 public:
  End(Endpoint& endpoint, Budget& budget, const Message& message, std::uint64_t number);
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End();

  [[nodiscard]] std::uint64_t number() const { return number_; }

  // Takes the counters, slots and registrations. Apart, so that the destructor undoes a failure.
  void open();
  [[nodiscard]] Bytes address() const;
  Lane connect(const Terms& terms, std::string_view peer_address);

  // These are fixed once it is connected.
  [[nodiscard]] std::string method() const;
  [[nodiscard]] bool has_work() const { return slots_per_start_ > 0; }
  [[nodiscard]] bool follows_queue() const { return has_work() && !has_own_doorbell_; }

  // Arms the next start. Returns false if it must be called again, when there is more room.
  bool arm(const Cue& cue);

  // A pipe's arm() only adds to these, and arm_pieces() arms as many as there is room for.
  [[nodiscard]] Pieces& pieces() { return pieces_; }
  // Returns whether it armed any.
  bool arm_pieces();

  // Returns how many armed starts have not finished.
  std::uint64_t repay_finished();

  // Whether the provider holds no work of ours.
  [[nodiscard]] bool is_settled();

  // Both throw a failure. verify() also asks the card whether the finished starts were sound.
  void check() const;
  void verify();

  // No peer can write to this end any more, and nothing more is armed.
  void revoke();

 private:
  struct Keys {
    std::uint64_t data = 0;
    std::uint64_t flag = 0;  // a receiver's flag, or a sender's counted word
    std::uint64_t largest_write = 0;
  };

  struct Words {
    // A receiver's is one ahead, so that the value which the sender fetches is the start's own.
    alignas(kCacheLine) std::uint64_t flag;
    alignas(kCacheLine) std::uint64_t counted;  // only ever written, for the counter to count
  };

  [[nodiscard]] std::uint64_t finishes() const;
  [[nodiscard]] bool have_all_landed() const;
  void reserve(std::size_t slots);
  bool arm_transfer(const Cue& cue, std::size_t bytes);
  bool arm_operation(std::size_t index, std::uint64_t start, const Cue& cue, std::size_t bytes);

  Endpoint& endpoint_;
  Budget& budget_;
  std::uint64_t number_;
  Message message_;
  WireBuffer buffer_;
  Receipt* receipt_;
  Terms terms_;
  std::uint64_t writes_per_start_ = 0;
  std::size_t slots_per_start_ = 0;
  bool has_own_doorbell_ = false;

  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  Keys peer_keys_;

  std::uint64_t armed_ = 0;        // starts, the last perhaps only in part
  std::size_t unarmed_items_ = 0;  // of that last one
  std::uint64_t loans_ = 0;        // starts that are armed on borrowed slots
  std::uint64_t verified_ = 0;
  bool is_revoked_ = false;
  Pieces pieces_;

  FlagPage<Words> words_;

  // Counters come before regions, since they must close after them.
  std::shared_ptr<Counter> counter_;  // a sender's rings, clears to send and deliveries
  std::shared_ptr<Counter> landed_;   // a receiver's writes, where a flag is no proof of them
  std::shared_ptr<Counter> cue_;      // the last that armed work waits on
  Owned<fid_mr> data_region_;
  Owned<fid_mr> flag_region_;
};

}  // namespace ms::ofi
