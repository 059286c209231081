// A background thread that polls its clients, and sleeps as much as they allow. Any thread may call
// it, but a client's attend() must not call add() or remove().
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "base/lifetime.hpp"

namespace ms {

// How soon a client wants its next visit, from least to most urgent.
enum class Need : std::uint8_t {
  kNothing,  // not before it calls alert()
  kWatch,    // at the next tick
  kMore,     // at once: something has just moved
};

class ProgressThread : NonCopyable {
 public:
  class Client {
   public:
    virtual Need attend() noexcept = 0;

   protected:
    ~Client() = default;
  };

  explicit ProgressThread(const char* name);
  ~ProgressThread();

  // The thread that the whole process shares. It moves data while the user's threads are busy.
  static ProgressThread& shared();

  void add(Client* client);
  void remove(Client* client);  // Returns once no visit to the client is under way.

  // Resumes the ticks. This costs one load unless the thread has gone to sleep for lack of work. A
  // missed alert only costs time, because that sleep is bounded too.
  void alert() {
    if (asleep_.load(std::memory_order_relaxed)) wake();
  }
  void wake();  // Asks for a visit at once.

 private:
  void run();
  Need visit_all();

  std::mutex clients_mutex_;
  std::vector<Client*> clients_;

  std::mutex sleep_mutex_;
  std::condition_variable alarm_;
  bool woken_ = false;
  std::atomic<bool> asleep_{false};
  std::atomic<bool> quit_{false};
  std::thread thread_;
};

}  // namespace ms
