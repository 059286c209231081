// The NIC: a thread that launches work and serves peers with no help from the host. All of these
// are called with the model's mutex held.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <thread>

#include "objects.hpp"

namespace cxi_model {

// Either makes the target flush to memory before it acknowledges (cxip_rma.c, cxip_atomic.c).
inline constexpr uint64_t kFlushFlags = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

// A write's payload follows its request.
struct Request {
  Kind kind;
  bool swap, flush, ordered, is_damaged;
  uint16_t vni, endpoint;
  Address initiator;
  uint64_t key, offset, length, operand, compared;
};

struct Reply {
  Status status;
  uint64_t fetched;
  Clock::time_point due{};  // It is not sent before then.
};

// nic.cpp: the thread, and the initiator's side.
void start_nic();
void hand_to_nic(Operation*);
void free_slot(const Operation&);
void later(Clock::duration, const void* owner, std::function<void()>);
void cancel_timers(const void* owner);

// target.cpp: the target's side.
Reply serve(const Request&, std::span<const char> payload);
std::optional<Clock::duration> land_due_writes();  // Gives the time until the next one.
void land_writes_to(const Region&);

template <class Done>
bool wait_for_nic(std::unique_lock<std::mutex>& lock, Clock::duration limit, Done done) {
  for (auto end = Clock::now() + limit; !done();) {
    if (Clock::now() > end) return false;
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    lock.lock();
  }
  return true;
}

}  // namespace cxi_model
