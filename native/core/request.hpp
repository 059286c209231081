#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/comm.hpp"
#include "stream/stream.hpp"

namespace ms {

class Queue;

// A schedule on its way from matching to a stream.
class Request final : public std::enable_shared_from_this<Request>, private Program::Witness {
 public:
  // Its place on a queue. Belongs to Queue, under the enqueue lock.
  struct Booking {
    static constexpr std::size_t kNotStarted = -1;

    Queue* queue = nullptr;
    Ticket last_use = 0;
    std::size_t started_index = kNotStarted;
    std::uint64_t call = 0;  // the last enqueue call that named it
    bool is_freed = false;
    bool is_broken = false;

    [[nodiscard]] bool is_started() const { return started_index != kNotStarted; }
  };

  Request(Comm& comm, const ms_schedule& schedule);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { close(); }

  [[nodiscard]] const std::string& name() const { return name_; }
  // Whether a stream there can run it.
  [[nodiscard]] bool suits(Place place) const { return place == place_ || !has_steps_; }
  [[nodiscard]] Place place() const { return place_; }
  [[nodiscard]] bool sends() const { return sends_; }

  void offer();
  // Returns whether it is matched; if not, what is `missing`. Throws if it never will be.
  bool test_match(std::string& missing);

  // Null until it is matched.
  [[nodiscard]] Executable* executable() const { return matched_.load(std::memory_order_acquire); }
  [[nodiscard]] std::string routes() const;
  [[nodiscard]] const std::vector<Arming>& armings() const { return armings_; }

  [[nodiscard]] bool needs_verifying() const { return needs_verifying_; }
  // Throws if a start that has finished did not deliver.
  void verify() const;

  // Tells the peers that it will do no more. A stream may still be running it.
  void hang_up() noexcept;
  // Gives up its channels and buffers. No stream may be running it.
  void close() noexcept;

  Booking booking;

 private:
  // The steps of a round, in the order that serves the peers soonest.
  struct Round {
    std::vector<Link*> sends;
    Copy local;
    std::vector<Link*> receives;
  };

  void add_step(const ms_step& step, const ms_schedule& schedule);
  Program lower();

  [[nodiscard]] std::string describe(std::size_t lane, std::uint64_t step) const override;
  std::optional<Error> diagnose(std::size_t lane, std::uint64_t step) override;

  Comm* comm_;
  std::string name_;
  Place place_;
  bool has_steps_;
  bool sends_ = false;
  std::vector<std::shared_ptr<gpu::Event>> producers_;
  std::shared_ptr<void> lease_;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<Round> rounds_;

  std::mutex match_mutex_;
  bool is_offered_ = false;
  std::optional<Error> load_error_;
  std::vector<Link*> link_of_lane_;
  std::vector<Arming> armings_;
  bool needs_verifying_ = false;
  std::unique_ptr<Executable> executable_;
  std::atomic<Executable*> matched_{nullptr};
};

using RequestPtr = std::shared_ptr<Request>;

}  // namespace ms
