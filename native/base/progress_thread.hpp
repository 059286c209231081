#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace ms {

// How soon a client wants its next visit, from least to most urgent.
enum class Need : std::uint8_t {
  kNothing,  // not before it calls alert()
  kWatch,    // at the next tick
  kMore,     // at once: something has just moved
};

// A background thread that visits its clients, and sleeps as much as they allow.
class ProgressThread {
 public:
  class Client {
   public:
    virtual Need attend() noexcept = 0;

   protected:
    ~Client() = default;
  };

  explicit ProgressThread(const char* name);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

  // The process's shared one. It moves data while its owner is busy with something else.
  static ProgressThread& shared();

  void add(Client* client);
  // Returns once no visit to the client is under way.
  void remove(Client* client);

  // Resumes the ticks. One load, unless the thread has gone to sleep for want of work. A missed
  // alert costs time only, as that sleep is bounded too.
  void alert() {
    if (asleep_.load(std::memory_order_relaxed)) wake();
  }
  // Asks for a visit now.
  void wake();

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
