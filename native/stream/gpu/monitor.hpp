// Watches a GPU stream from the progress thread. It times stuck waits, drives the transports that
// need a CPU, and relays the events of host queues. It reads only mapped memory and never calls the
// GPU driver, whose locks may be held by a thread that is blocked in it.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "base/progress_thread.hpp"
#include "stream/gpu/foreign_capture.hpp"
#include "stream/gpu/sampler.hpp"
#include "stream/stall.hpp"
#include "stream/stream.hpp"

namespace ms::gpu {

class Monitor final : private ProgressThread::Client, NonCopyable {
 public:
  class Owner {
   public:
    [[nodiscard]] virtual bool has_failed() const = 0;
    [[nodiscard]] virtual bool has_unawaited() const = 0;
    virtual void give_up(const Error& error) = 0;
    virtual void give_up_after(const Stream& followed) = 0;
    virtual void announce_failure() = 0;
    virtual void watch_loops(Time now) = 0;

   protected:
    ~Owner() = default;
  };

  Monitor(Owner& owner, ms_device::Status& status, Duration timeout, trace::Track* track);
  ~Monitor();

  void adopt(const Image& image);
  void release(const Image& image);

  // Returns the adopted images whose buffers peers write directly.
  [[nodiscard]] std::vector<const Image*> revocable_images();

  // Watches a graph that the user has captured, until the graph is destroyed.
  void watch(std::shared_ptr<ForeignGraph> graph);
  [[nodiscard]] std::vector<std::shared_ptr<ForeignGraph>> foreign_graphs() const;
  [[nodiscard]] bool has_foreign_graphs() const;
  // Returns an error if the kernel saw a request started twice with no wait in between.
  [[nodiscard]] std::optional<Error> find_misuse() const;

  // Sets the abort word of the queue and of its foreign graphs. Only a stuck launch reads it.
  void abort(ms_device::Status::Abort level);

  void note_launches(std::uint64_t count);
  // A loop's launches are not counted. Its word (base/loop.hpp) tells whether they have ended.
  void note_loop(const std::uint64_t* progress);
  [[nodiscard]] bool has_launches_pending() const;
  [[nodiscard]] bool has_partitioned() const { return partitioned_ > 0; }

  // Relays a host stream's ticket. Returns the value of Status::followed that the kernel awaits.
  std::uint64_t relay(Stream& host_stream, Ticket ticket);

  [[nodiscard]] std::string describe() const { return stall_.description(); }

 private:
  struct Relay {
    Stream* stream;
    Ticket ticket;
  };

  Need attend() noexcept override;
  void pass_on_events();
  [[nodiscard]] std::optional<Error> find_fault() const;
  void review(const ms_device::Status& status, Time now);
  void charge(const ms_device::Status& status, Duration span);
  [[nodiscard]] const Image* image_awaited(const ms_device::Status& status) const;

  Owner& owner_;
  ms_device::Status& status_;
  std::atomic<std::uint64_t> launches_{0};
  std::atomic<const std::uint64_t*> last_loop_{nullptr};
  std::atomic<bool> has_drivers_{false};
  std::atomic<std::size_t> partitioned_{0};  // images

  mutable std::mutex foreign_mutex_;
  mutable std::vector<std::shared_ptr<ForeignGraph>> foreign_graphs_;

  std::mutex mutex_;
  std::map<std::uintptr_t, const Image*> images_;  // by their addresses on the device
  std::map<Driver*, std::size_t> drivers_;
  std::deque<Relay> relays_;
  std::uint64_t relays_asked_ = 0;
  std::unique_ptr<Sampler> sampler_;  // null unless the process is traced

  // Only the progress thread touches these, apart from the stall's description.
  Stall stall_;
  ms_device::Status seen_{};
  std::uint64_t launches_seen_ = 0;  // of foreign graphs
  Time last_change_{};
  Time last_visit_{};  // zero while the stream is idle
  bool has_announced_ = false;
};

}  // namespace ms::gpu
