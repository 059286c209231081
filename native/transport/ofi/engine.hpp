// Drives one NIC and traffic class for all of a process's communicators. Its thread arms starts
// ahead of the streams and reclaims finished work. With a real NIC that thread is off the critical
// path, unless it must ring the doorbell for a GPU. Any thread may call the engine.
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
                     private ProgressThread::Client,
                     NonCopyable {
 public:
  // Returns the engine that is already open with these options, or a new one.
  static std::shared_ptr<Engine> share(const FabricOptions& options);

  explicit Engine(const FabricOptions& options);
  ~Engine();

  [[nodiscard]] bool is_software() const { return endpoint_.provider().is_software; }
  [[nodiscard]] Budget& budget() const { return *budget_; }
  [[nodiscard]] std::string describe() const;

  // Whether a stream at `place` can store to a doorbell. If not, the engine relays its rings.
  bool lets_stream_ring(Place place);

  // Runs `body` under the engine's lock, which guards the ports.
  template <class Body>
  auto locked(Body body) {
    const std::scoped_lock lock(mutex_);
    return body();
  }

  // Tells the engine's thread that there may be work for it.
  void alert() { thread_.alert(); }

  // Opens one port, or those for all of `message.pipes`. Pipe i uses port i modulo their number.
  std::vector<Port*> open_ports(const Message& message);
  void set_ringing(Port& port, std::size_t end, Lane& lane, Place place);
  // Revokes the ports, and destroys them once the provider is done with them.
  void retire(std::span<Port* const> ports);
  // Reads the completions and then calls `method`, which throws if the port has failed.
  void inspect(Port& port, void (Port::*method)());

  std::unique_ptr<Trigger> new_trigger(Place place) override;
  bool drive() noexcept override;

 private:
  class QueueTrigger;
  using Ports = std::vector<std::unique_ptr<Port>>;

  // Records how far one queue's starts have been armed.
  struct QueueState {
    ArmingQueue to_arm;
    QueueThreshold cue;     // `cue.count` is the number of rings that work has been armed for.
    std::size_t index = 0;  // the next port in the current batch

    std::optional<FlagPage<std::uint64_t>> rings;  // set if the engine relays the stream's rings
    std::uint64_t relayed = 0;
  };

  Ports make_ports(const Message& message);
  Need attend() noexcept override;
  bool work();
  bool relay();
  bool arm(QueueState& track);
  bool drop_settled();
  bool reclaim_abandoned();

  std::string nic_;
  std::mutex mutex_;
  Endpoint endpoint_;
  std::shared_ptr<Budget> budget_;
  CounterPool counters_;
  Counter spare_cue_;  // Taken at match, so that the first queue is sure to get a counter.
  std::list<QueueState> tracks_;
  std::uint64_t last_number_ = 0;
  std::uint64_t drives_ = 0;  // streams' calls of drive() since the thread's last visit
  std::unordered_map<std::uint64_t, std::unique_ptr<Port>> ports_;
  std::vector<Port*> pipes_;  // the ports that carry pipes
  std::set<Port*> relayed_;   // the ports whose rings the engine relays
  Ports retired_;
  ProgressThread thread_{"ms-ofi"};
};

}  // namespace ms::ofi
