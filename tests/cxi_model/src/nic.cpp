#include "nic.hpp"

#include <cpuid.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <list>

#include "link.hpp"
#include "pool.hpp"

namespace cxi_model {
namespace {

struct Timer {
  const void* owner;
  std::function<void()> action;
};

struct Nic {
  int waker = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
  int listener = Link::listen();
  bool asleep = false;
  std::deque<Operation*> due;
  std::multimap<Clock::time_point, Timer> timers;
  std::list<Link> links;
  std::unordered_map<uint32_t, Link*> link_to;
};
Nic* nic;

// A failure moves the completion counter too, so it releases the work chained behind it
// (fi_trigger.3.md; inferred for the hardware).
void complete(Operation* operation, Reply reply) {
  bool ok = reply.status == Status::kOk;
  operation->status = reply.status;
  if (ok && operation->result) {
    std::atomic_ref(as<uint64_t>(operation->result)).store(reply.fetched);
  }
  if (!ok) ++model().statistics.errors;
  if (operation->changes) {
    --operation->changes->writers;
    count(*operation->changes, ok, !ok);
  }
  --operation->endpoint->unfinished;
  operation->endpoint->finished.push_back(operation);
}

bool take_injected_error(Kind kind) {
  auto& state = model();
  return state.failing_in > 0 && state.failing_kinds >> static_cast<int>(kind) & 1 &&
         --state.failing_in == 0;
}

Link* find_link(uint32_t process) {
  if (auto found = nic->link_to.find(process); found != nic->link_to.end()) return found->second;
  int socket = Link::connect(process);
  if (socket < 0) return nullptr;
  Link& link = nic->links.emplace_back(socket);
  link.peer = process;
  return nic->link_to[process] = &link;
}

// A fetch is also a read, and no read is ordered after a write (fi_cxi.7.md).
bool is_ordered(const Operation& operation) {
  uint64_t order = operation.endpoint->order;
  if (operation.kind == Kind::kWrite) return order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW);
  return operation.kind == Kind::kAtomic && order & FI_ORDER_WAW;
}

// Payloads and operands are read now, not when they were queued (cxip_rma.c, cxip_atomic.c).
void transmit(Operation* operation) {
  bool fails = take_injected_error(operation->kind);
  if (fails && !model().fails_on_arrival) return complete(operation, {Status::kInjected, 0});
  Link* link = find_link(operation->peer.process);
  if (!link) return complete(operation, {Status::kUnreachable, 0});
  const Endpoint& endpoint = *operation->endpoint;
  Request request{.kind = operation->kind,
                  .swap = operation->swap,
                  .flush = (operation->flags & kFlushFlags) != 0,
                  .ordered = is_ordered(*operation),
                  .is_damaged = fails,
                  .vni = endpoint.domain->vni,
                  .endpoint = operation->peer.endpoint,
                  .initiator = {pool::process(), endpoint.id, 0},
                  .key = operation->key,
                  .offset = operation->offset,
                  .length = operation->length,
                  .operand = 0,
                  .compared = operation->value};
  bool is_write = operation->kind == Kind::kWrite;
  if (!is_write) std::memcpy(&request.operand, operation->source, sizeof request.operand);
  link->put(&request, sizeof request);
  if (is_write) {
    link->put(operation->source, operation->length);
    model().statistics.bytes_written += operation->length;
  }
  link->awaiting_reply.push_back(operation);
}

void launch(Operation* operation) {
  if (operation->deferred) free_slot(*operation);  // The hardware does, on firing (inferred).
  if (operation->endpoint) return transmit(operation);
  Counter& counter = *operation->changes;
  --counter.writers;
  if (operation->kind == Kind::kCounterAdd) count(counter, operation->value, 0);
  if (operation->kind == Kind::kCounterSet) set_success(counter, operation->value & kSuccessMax);
  if (operation->kind == Kind::kWriteBack) write_back(counter);
  retire(operation);
}

void take_replies(Link& link) {
  for (Reply reply; link.received().size() >= sizeof reply;) {
    std::memcpy(&reply, link.received().data(), sizeof reply);
    link.consume(sizeof reply);
    complete(link.awaiting_reply.front(), reply);
    link.awaiting_reply.pop_front();
  }
}

void take_requests(Link& link) {
  for (Request request; link.received().size() >= sizeof request;) {
    std::memcpy(&request, link.received().data(), sizeof request);
    auto rest = link.received().subspan(sizeof request);
    size_t payload = request.kind == Kind::kWrite ? request.length : 0;
    if (rest.size() < payload) return;
    link.replies.push_back(serve(request, rest.first(payload)));
    link.consume(sizeof request + payload);
  }
}

// False when the link has ended.
bool read_link(Link& link) {
  if (link.receive()) {
    link.peer ? take_replies(link) : take_requests(link);
    return true;
  }
  for (Operation* operation : link.awaiting_reply) complete(operation, {Status::kUnreachable, 0});
  nic->link_to.erase(link.peer);
  return false;
}

// Gives the time until there is more to do.
std::optional<Clock::duration> keep_time() {
  auto now = Clock::now();  // Before the writes land, so that no reply goes ahead of its write.
  auto pause = land_due_writes();
  auto wake_by = [&](Clock::time_point due) {
    pause = std::min(pause.value_or(due - now), due - now);
  };
  for (auto& timers = nic->timers; !timers.empty() && timers.begin()->first <= now;) {
    timers.extract(timers.begin()).mapped().action();
  }
  if (!nic->timers.empty()) wake_by(nic->timers.begin()->first);
  for (Link& link : nic->links) {
    for (auto& replies = link.replies; !replies.empty(); replies.pop_front()) {
      if (replies.front().due > now) {
        wake_by(replies.front().due);
        break;
      }
      link.put(&replies.front(), sizeof(Reply));
    }
  }
  return pause;
}

// Sleeps unlocked until there is something to do. Entries from the third on follow nic->links.
void wait(std::unique_lock<std::mutex>& lock, std::vector<pollfd>& polled,
          std::optional<Clock::duration> pause) {
  polled = {{nic->waker, POLLIN, 0}, {nic->listener, POLLIN, 0}};
  for (Link& link : nic->links) {
    polled.push_back({link.socket(), short(link.has_unsent() ? POLLIN | POLLOUT : POLLIN), 0});
  }
  auto nanoseconds = std::chrono::nanoseconds(pause.value_or(Clock::duration{})).count();
  timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  nic->asleep = true;
  lock.unlock();
  ppoll(polled.data(), polled.size(), pause ? &limit : nullptr, nullptr);
  eventfd_t ignored;
  if (polled[0].revents) eventfd_read(nic->waker, &ignored);
  lock.lock();
  nic->asleep = false;
}

// A NIC reaches device memory, which the GPU double hides from the host with a protection key.
void ignore_protection_keys() {
  unsigned a, b, features, d;
  if (!__get_cpuid_count(7, 0, &a, &b, &features, &d) || !(features & bit_OSPKE)) return;
  for (int key = 1; key < 16; ++key) pkey_set(key, 0);
}

// Replies are sent before the mutex is dropped, so a host that sees a flag and closes at once
// does not turn its peer's success into an error.
void run() {
  ignore_protection_keys();
  std::unique_lock lock(model().mutex);
  for (std::vector<pollfd> polled;;) {
    auto pause = keep_time();
    while (!nic->due.empty()) {
      launch(nic->due.front());
      nic->due.pop_front();
    }
    for (Link& link : nic->links) link.send();
    wait(lock, polled, pause);
    auto link = nic->links.begin();
    for (const pollfd& entry : std::span(polled).subspan(2)) {
      bool open = !(entry.revents & ~POLLOUT) || read_link(*link);
      link = open ? std::next(link) : nic->links.erase(link);
    }
    if (polled[1].revents) {
      if (int socket = Link::accept(nic->listener); socket >= 0) nic->links.emplace_back(socket);
    }
  }
}

void wake() {
  if (!nic->asleep) return;
  nic->asleep = false;
  eventfd_write(nic->waker, 1);
}

}  // namespace

void start_nic() {
  if (nic) return;
  pool::join();
  nic = new Nic;
  // Hardware takes none of the application's signals.
  sigset_t all, before;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(run);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread.native_handle(), "cxi-model-nic");
  // A batch thread does not preempt the one that wakes it, so a run of doorbells is served at once.
  // It is optional because a host that spins without yielding would starve it.
  sched_param priority{};
  if (switch_setting("CXI_MODEL_BATCH", false)) {
    pthread_setschedparam(thread.native_handle(), SCHED_BATCH, &priority);
  }
  thread.detach();
}

void hand_to_nic(Operation* operation) {
  nic->due.push_back(operation);
  wake();
}

void later(Clock::duration delay, const void* owner, std::function<void()> action) {
  nic->timers.insert({Clock::now() + delay, {owner, std::move(action)}});
  wake();
}

void cancel_timers(const void* owner) {
  std::erase_if(nic->timers, [&](const auto& entry) { return entry.second.owner == owner; });
}

void free_slot(const Operation& operation) {
  const Domain* domain =
      operation.endpoint ? operation.endpoint->domain : operation.changes->domain;
  pool::give(domain->nic, pool::kSlots, 1);
  model().statistics.slots.add(-1);
}

}  // namespace cxi_model
