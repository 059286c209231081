#include "transport/ofi/engine.hpp"

#include "gpu/deferred_free.hpp"
#include "gpu/memory.hpp"

namespace ms::ofi {

namespace {

std::shared_ptr<Budget> share_budget(const Endpoint& endpoint, const FabricOptions& options) {
  static std::map<std::string, std::weak_ptr<Budget>> budgets;  // under Engine::share's lock
  auto& known = budgets[text(options.provider, ' ', options.nic)];
  std::shared_ptr<Budget> budget = known.lock();
  if (!budget) {
    known = budget = std::make_shared<Budget>(endpoint.provider(), endpoint.trigger_slots(),
                                              endpoint.capacity(), options.ranks_on_nic);
  }
  return budget;
}

}  // namespace

class Engine::QueueTrigger final : public Trigger {
 public:
  QueueTrigger(std::shared_ptr<Engine> engine, std::list<QueueState>::iterator track)
      : engine_(std::move(engine)), track_(track) {}

  // Armed work holds its own reference to the counter, so the track can go at once.
  ~QueueTrigger() override {
    engine_->locked([&] { engine_->tracks_.erase(track_); });
  }

  Lane doorbell() override {
    Lane lane;
    if (const auto& rings = track_->rings) {
      lane.host_memory.push_back({rings->span()});
      lane.signal.flag = &**rings;
    } else {
      lane.signal = engine_->locked(
          [&] { return doorbell_of(engine_->endpoint_.provider(), track_->cue.counter, lane); });
    }
    if (engine_->is_software()) lane.driver = engine_.get();
    return lane;
  }

  void expect(ArmingEntry entry) override {
    const bool is_graph = entry.repeated != nullptr;
    track_->to_arm.append(std::move(entry));
    // Arm a lone start here, as it will probably run before the engine's thread could wake.
    if (const std::unique_lock lock(engine_->mutex_, std::try_to_lock); lock && !is_graph) {
      engine_->arm(*track_);
      const bool must_ring = track_->rings && !engine_->is_software();
      if (track_->to_arm.current() == nullptr && !must_ring) return engine_->thread_.alert();
    }
    engine_->thread_.wake();
  }

  void abandon() override { track_->to_arm.abandon(); }

 private:
  std::shared_ptr<Engine> engine_;
  std::list<QueueState>::iterator track_;
};

std::shared_ptr<Engine> Engine::share(const FabricOptions& options) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Engine>> engines;
  const std::scoped_lock lock(mutex);
  auto& known = engines[text(options.provider, ' ', options.nic, ' ', options.traffic_class)];
  std::shared_ptr<Engine> engine = known.lock();
  if (!engine) known = engine = std::make_shared<Engine>(options);
  return engine;
}

Engine::Engine(const FabricOptions& options)
    : nic_(options.nic),
      endpoint_(Provider::named(options.provider), options),
      budget_(share_budget(endpoint_, options)),
      counters_(endpoint_, *budget_) {
  thread_.add(this);
}

Engine::~Engine() {
  thread_.remove(this);
  drop_settled();
  if (!retired_.empty()) {
    endpoint_.flush();
    endpoint_.progress();
  }
  endpoint_.stop();
}

std::string Engine::describe() const {
  const std::string where = text(endpoint_.provider().name, " on ", nic_);
  return is_software() ? where
                       : text(where, ", ", budget_->slots(), " trigger slots for this rank");
}

// NVIDIA's driver maps another device's registers only for an administrator, or with
// PeerMappingOverride set. The only way to find out is to try.
bool Engine::lets_stream_ring(Place place) {
  if (is_software() || !place.is_gpu()) return !is_software();
  static std::mutex mutex;
  static std::map<Place, bool> answers;
  const std::scoped_lock lock(mutex);
  if (const auto known = answers.find(place); known != answers.end()) return known->second;

  // The trial is destroyed in a deferred free, as unmapping may wait for the GPU.
  struct Trial {
    ~Trial() {
      pin.reset();
      engine->locked([&] { counter.reset(); });
    }

    std::shared_ptr<Engine> engine;
    Counter counter;
    std::optional<gpu::Pin> pin;
  };
  auto trial = std::make_shared<Trial>();
  trial->engine = shared_from_this();
  Lane lane;
  locked([&] { doorbell_of(endpoint_.provider(), trial->counter = counters_.take(), lane); });
  try {
    trial->pin.emplace(place, lane.host_memory.front().pages, true);
  } catch (const Error&) {
    return answers[place] = false;
  }
  gpu::defer_free([trial = std::move(trial)] {});
  return answers[place] = true;
}

Engine::Ports Engine::make_ports(const Message& message) {
  // A request's pipes leave most of the slots for other requests and for arming ahead.
  constexpr std::size_t kMostPorts = 32;
  constexpr std::size_t kUnreservedPerPort = 12;
  const std::vector<std::size_t> sizes =
      message.pipes ? *message.pipes : std::vector{message.bytes};
  const std::size_t wanted =
      std::min(sizes.size(),
               std::clamp<std::size_t>(budget_->unreserved() / kUnreservedPerPort, 1, kMostPorts));

  if (tracks_.empty() && !spare_cue_) spare_cue_ = counters_.take();
  const auto ends = std::make_shared<Ends>(message, sizes.size());
  Ports ports;
  try {
    while (ports.size() < wanted) {
      auto port = std::make_unique<Port>(Nic{endpoint_, *budget_, counters_}, message, ends,
                                         ++last_number_);
      port->reserve();
      ports.push_back(std::move(port));
    }
  } catch (const Error&) {
    if (ports.empty()) throw;
    ports.resize((ports.size() + 1) / 2);  // the other direction needs counters too
  }
  for (std::size_t index = 0; index < ports.size(); ++index) {
    std::size_t bytes = 0;
    for (std::size_t pipe = index; pipe < sizes.size(); pipe += ports.size()) {
      bytes = std::max(bytes, sizes[pipe]);
    }
    ports[index]->open(bytes, index + ports.size() < sizes.size());
  }
  return ports;
}

std::vector<Port*> Engine::open_ports(const Message& message) {
  const std::scoped_lock lock(mutex_);
  drop_settled();
  thread_.alert();
  Ports made;
  try {
    made = make_ports(message);
  } catch (const Error&) {
    if (!reclaim_abandoned()) throw;
    made = make_ports(message);
  }
  std::vector<Port*> ports;
  for (auto& port : made) {
    ports.push_back(port.get());
    if (message.is_pipe) pipes_.push_back(port.get());
    ports_[ports.back()->number()] = std::move(port);
  }
  return ports;
}

void Engine::set_ringing(Port& port, std::size_t end, Lane& lane, Place place) {
  const bool is_relayed = !lets_stream_ring(place);
  const std::scoped_lock lock(mutex_);
  port.set_ringing(end, lane, is_relayed);
  if (is_relayed) relayed_.insert(&port);
}

void Engine::retire(std::span<Port* const> ports) {
  const std::scoped_lock lock(mutex_);
  for (Port* port : ports) {
    port->revoke();
    std::erase(pipes_, port);
    relayed_.erase(port);
    retired_.push_back(std::move(ports_.extract(port->number()).mapped()));
  }
  // The last completions trail the flags by microseconds, and the next match may need the counters.
  for (Stopwatch watch(100ms); drop_settled() && !watch.has_expired(Clock::now());) {
    std::this_thread::yield();
  }
}

// Destroys the retired ports that the provider is done with. Returns whether more will be soon.
bool Engine::drop_settled() {
  if (retired_.empty()) return false;
  endpoint_.progress();
  std::erase_if(retired_, [](const auto& port) { return port->is_settled(); });
  bool will_settle = false;
  for (const auto& port : retired_) will_settle |= port->drain();
  return will_settle;
}

// FI_FLUSH_WORK cancels everybody's work, so an aborted queue's must wait until all ports are idle.
bool Engine::reclaim_abandoned() {
  const auto is_idle = [](const auto& entry) { return entry.second->reap_finished() == 0; };
  if (retired_.empty() || !std::ranges::all_of(ports_, is_idle)) return false;
  if (!endpoint_.flush()) return false;
  endpoint_.progress();
  retired_.clear();
  return true;
}

void Engine::inspect(Port& port, void (Port::*method)()) {
  const std::scoped_lock lock(mutex_);
  endpoint_.progress();
  (port.*method)();
}

std::unique_ptr<Trigger> Engine::new_trigger(Place place) {
  const bool is_relayed = !lets_stream_ring(place);
  const std::scoped_lock lock(mutex_);
  Counter counter = spare_cue_ ? std::exchange(spare_cue_, nullptr) : counters_.take();
  QueueState& track = tracks_.emplace_front();
  track.cue.counter = std::move(counter);
  if (is_relayed) track.rings.emplace();
  return std::make_unique<QueueTrigger>(shared_from_this(), tracks_.begin());
}

// Arms starts in the queue's order. That cannot deadlock: a port waits for room only behind its own
// earlier start, which the stream reaches first, and everything before that start is armed.
bool Engine::arm(QueueState& track) {
  constexpr int kBatchesAtOnce = 64;  // Limits how long the lock is held.
  bool moved = false;
  for (int batches = 0; batches < kBatchesAtOnce; ++batches) {
    const ArmingEntry* entry = track.to_arm.current();
    if (entry == nullptr) break;
    const QueueThreshold cue{track.cue.counter, track.cue.count + (entry->rings ? 1 : 0)};
    for (; track.index < entry->batch.size(); ++track.index) {
      const auto port = ports_.find(entry->batch[track.index]);
      if (port != ports_.end() && !port->second->arm(cue)) return moved;
      moved = true;
    }
    track.cue.count = cue.count;
    track.index = 0;
    track.to_arm.pass();
  }
  return moved;
}

// Adds the streams' rings to their counters. Returns whether armed work still waits for a ring.
bool Engine::relay() {
  bool is_awaited = false;
  for (Port* port : relayed_) is_awaited |= port->relay();
  for (QueueState& track : tracks_) {
    if (!track.rings) continue;
    // Acquire: orders the stream's work on the buffers before the provider reads them.
    const std::uint64_t rings = __atomic_load_n(&**track.rings, __ATOMIC_ACQUIRE);
    if (rings != track.relayed) fi_cntr_add(track.cue.counter.get(), rings - track.relayed);
    track.relayed = rings;
    is_awaited |= rings < track.cue.count && !track.to_arm.is_abandoned();
  }
  return is_awaited;
}

// Returns whether to call again at once. On a real NIC, any delay in relaying a ring or in arming
// a loop's next replay is latency.
bool Engine::work() {
  bool is_on_the_path = relay();
  counters_.nudge();
  bool moved = endpoint_.progress();
  for (Port* pipe : pipes_) moved |= pipe->arm_pieces();
  for (QueueState& track : tracks_) {
    moved |= arm(track);
    is_on_the_path |= track.to_arm.awaits_loop();
  }
  return moved || (is_on_the_path && !is_software());
}

bool Engine::drive() noexcept {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    ++drives_;
    work();
  }
  return false;  // What moved may belong to other lanes than the caller's.
}

Need Engine::attend() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || std::exchange(drives_, 0) > 0) return Need::kWatch;  // Another thread is polling.
  if (work()) return Need::kMore;
  // Collect borrowed slots here, because the port of an idle queue never arms again to repay them.
  if (budget_->has_loans()) {
    for (const auto& [number, port] : ports_) port->reap_finished();
  }
  drop_settled();
  return ports_.empty() ? Need::kNothing : Need::kWatch;
}

}  // namespace ms::ofi
