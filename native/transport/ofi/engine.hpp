// A process's use of one NIC, shared by all its communicators. Its thread arms the queues' starts
// ahead of their streams and reclaims finished work. On a card it is off the critical path, unless
// it has to ring for a GPU.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "base/progress_thread.hpp"
#include "transport/ofi/arming_queue.hpp"
#include "transport/ofi/port.hpp"

namespace ms::ofi {

class Engine final : public TriggerDevice,
                     public Driver,
                     public std::enable_shared_from_this<Engine>,
                     private ProgressThread::Client {
 public:
  // The engine that is already open with these options, or a new one.
  static std::shared_ptr<Engine> share(const ms_fabric_options& options);

  explicit Engine(const ms_fabric_options& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  [[nodiscard]] bool is_software() const { return endpoint_.provider().is_software; }
  [[nodiscard]] Budget& budget() const { return *budget_; }
  [[nodiscard]] std::string describe() const;

  // Whether a stream there can store to a doorbell. If not, our thread rings for it.
  bool lets_stream_ring(Place place);

  // Calls on a Port go through here.
  template <class Body>
  auto locked(Body body) {
    const std::scoped_lock lock(mutex_);
    return body();
  }

  // One, or those for all of `message.pipes`. The pipe with index i is on port i modulo their
  // number.
  std::vector<Port*> open_ports(const Message& message);
  void set_ringing(Port& port, std::size_t end, Lane& lane, Place place);
  // They go once the provider is done with them.
  void retire(std::span<Port* const> ports);
  // Throws the port's failure, if it has one.
  void inspect(Port& port, void (Port::*method)());

  std::unique_ptr<Trigger> new_trigger(Place place) override;
  bool drive() noexcept override;

 private:
  class QueueTrigger;
  using Ports = std::vector<std::unique_ptr<Port>>;

  // How far one queue's starts have been armed.
  struct Track {
    ArmingQueue to_arm;
    Cue cue;                // its count is of the rings that are armed for
    std::size_t index = 0;  // of the next port in the current batch

    std::optional<FlagPage<std::uint64_t>> rings;  // if the thread rings for the stream
    std::uint64_t relayed = 0;
  };

  Ports make_ports(const Message& message);
  Need attend() noexcept override;
  bool work();
  bool relay();
  bool arm(Track& track);
  bool drop_settled();
  bool reclaim_abandoned();

  std::string nic_;
  std::mutex mutex_;
  Endpoint endpoint_;
  std::shared_ptr<Budget> budget_;
  CounterPool counters_;
  Counter spare_cue_;  // taken at match, so that a first queue cannot run short
  std::list<Track> tracks_;
  std::uint64_t last_number_ = 0;
  std::uint64_t drives_ = 0;  // by streams, since the thread's last visit
  std::unordered_map<std::uint64_t, std::unique_ptr<Port>> ports_;
  std::vector<Port*> pipes_;  // of those
  std::set<Port*> relayed_;   // likewise
  Ports retired_;
  ProgressThread thread_{"ms-ofi"};
};

}  // namespace ms::ofi
