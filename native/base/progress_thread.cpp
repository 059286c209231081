#include "base/progress_thread.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "base/thread.hpp"

namespace ms {
namespace {

// A tick takes about ten microseconds from a pinned rank, which is one percent of this period.
constexpr Duration kTick = 1ms;
constexpr Duration kSleep = 100ms;
// After data has moved, the peer's answer is likely to come before the next tick.
constexpr Duration kLingerAfterAMove = 300us;

std::mutex shared_mutex;
std::atomic<ProgressThread*> shared_thread{nullptr};  // outlives static destructors

// A forked child inherits the object without its thread, and perhaps a mutex that stays locked.
[[gnu::constructor]] void forget_shared_thread_in_children() {
  pthread_atfork(nullptr, nullptr, [] {
    shared_thread = nullptr;
    std::construct_at(&shared_mutex);
  });
}

}  // namespace

ProgressThread::ProgressThread(const char* name) : thread_(spawn(name, [this] { run(); })) {}

ProgressThread::~ProgressThread() {
  quit_ = true;
  wake();
  thread_.join();
}

ProgressThread& ProgressThread::shared() {
  // Acquire: orders the thread's construction before its use.
  if (ProgressThread* thread = shared_thread.load(std::memory_order_acquire)) return *thread;
  const std::scoped_lock lock(shared_mutex);
  if (shared_thread == nullptr) shared_thread = new ProgressThread("ms-progress");
  return *shared_thread;
}

void ProgressThread::add(Client* client) {
  const std::scoped_lock lock(clients_mutex_);
  clients_.push_back(client);
}

void ProgressThread::remove(Client* client) {
  const std::scoped_lock lock(clients_mutex_);
  std::erase(clients_, client);
}

void ProgressThread::wake() {
  {
    const std::scoped_lock lock(sleep_mutex_);
    woken_ = true;
    asleep_.store(false, std::memory_order_relaxed);
  }
  alarm_.notify_one();
}

Need ProgressThread::visit_all() {
  const std::scoped_lock lock(clients_mutex_);
  Need need = Need::kNothing;
  for (Client* client : clients_) need = std::max(need, client->attend());
  return need;
}

void ProgressThread::run() {
  Time last_move{};
  while (!quit_) {
    const Need need = visit_all();
    const Time now = Clock::now();
    if (need == Need::kMore) last_move = now;
    if (need != Need::kNothing && now - last_move < kLingerAfterAMove) {
      std::this_thread::yield();
      continue;
    }
    std::unique_lock lock(sleep_mutex_);
    asleep_.store(need == Need::kNothing, std::memory_order_relaxed);
    const Duration tick = std::min((now - last_move) / 8, kTick);
    alarm_.wait_for(lock, need == Need::kNothing ? kSleep : tick, [this] { return woken_; });
    asleep_.store(false, std::memory_order_relaxed);
    woken_ = false;
  }
}

}  // namespace ms
