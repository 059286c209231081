#include "transport/ofi/engine.hpp"
#include "transport/ofi/ofi.hpp"

namespace ms {
namespace ofi {
namespace {

// The port of one message, or the ports of a request's pipes in one direction.
class PortSet : NonCopyable {
 public:
  PortSet(std::shared_ptr<Engine> engine, const Message& message)
      : engine_(std::move(engine)), ports_(engine_->open_ports(message)) {}
  ~PortSet() { engine_->retire(ports_); }

  [[nodiscard]] Engine& engine() const { return *engine_; }
  [[nodiscard]] Port& port_of(std::size_t end) const { return *ports_[end % ports_.size()]; }

  // Returns true for the first end that claims each port.
  bool claim(std::size_t end) { return claimed_.insert(end % ports_.size()).second; }

 private:
  std::shared_ptr<Engine> engine_;
  std::vector<Port*> ports_;
  std::set<std::size_t> claimed_;
};

class OfiChannel final : public Channel {
 public:
  OfiChannel(std::shared_ptr<PortSet> ports, const Message& message, bool stream_rings)
      : ports_(std::move(ports)),
        engine_(ports_->engine()),
        end_(message.pipe_index),
        port_(ports_->port_of(end_)),
        place_(message.place),
        stream_rings_(stream_rings) {}

  [[nodiscard]] Bytes address() const override { return port_.address(end_); }

  Lane connect(const Terms& terms, std::string_view peer_address) override {
    Lane lane = engine_.locked([&] { return port_.connect(end_, terms, peer_address); });
    engine_.set_ringing(port_, end_, lane, place_);
    if (engine_.is_software()) lane.driver = &engine_;
    verifies_port_ = ports_->claim(end_);
    return lane;
  }

  void move_to(Place place, Lane& lane) override { engine_.set_ringing(port_, end_, lane, place); }

  [[nodiscard]] std::string method() const override {
    if (stream_rings_ || engine_.is_software()) return port_.method();
    return text(
        port_.method(), ", with a thread ringing the NIC for the stream, as the GPU's driver ",
        "refuses to map the doorbell",
        place_.vendor == MS_CUDA ? " without NVreg_RegistryDwords=PeerMappingOverride=1" : "");
  }

  [[nodiscard]] Arming arming() const override {
    return {port_.has_work() ? &engine_ : nullptr, port_.number(), port_.follows_queue()};
  }

  void expect_pieces(std::uint64_t starts, std::vector<Piece>&& pieces) override {
    engine_.locked([&] { port_.pieces().expect(starts, std::move(pieces)); });
  }

  void check() override { engine_.inspect(port_, &Port::check); }

  [[nodiscard]] bool needs_verifying() const override {
    return verifies_port_ && !engine_.is_software();
  }
  void verify() override {
    if (verifies_port_) engine_.inspect(port_, &Port::verify);
  }

  bool hang_up() noexcept override {
    engine_.locked([&] { port_.revoke(); });
    return false;
  }

 private:
  std::shared_ptr<PortSet> ports_;
  Engine& engine_;
  std::size_t end_;
  Port& port_;
  Place place_;
  bool stream_rings_;
  bool verifies_port_ = false;  // One channel verifies the port for all that share it.
};

class OfiTransport final : public Transport {
 public:
  explicit OfiTransport(const FabricOptions& options) : engine_(Engine::share(options)) {}

  [[nodiscard]] std::string_view name() const override { return "ofi"; }
  [[nodiscard]] std::string describe() const override { return engine_->describe(); }

  std::shared_ptr<Channel> open(const Message& message) override {
    const bool stream_rings = engine_->lets_stream_ring(message.place);
    return std::make_shared<OfiChannel>(ports_for(message), message, stream_rings);
  }

  // Each request takes a fraction of the slots that are left, so a halo's many requests all fit.
  std::shared_ptr<void> allot(std::uint64_t& channels, Place /*place*/) override {
    constexpr std::size_t kSlotsEach = 2;
    constexpr std::size_t kShare = 8;
    Budget& budget = engine_->budget();
    const std::uint64_t fair = budget.unreserved() / kShare / kSlotsEach;
    channels = std::max<std::uint64_t>(1, std::min({channels, fair, kUsualParts}));
    const std::size_t slots = kSlotsEach * channels;
    try {
      budget.reserve(slots);
    } catch (const Error&) {
      return nullptr;  // Opening the channel will say what is lacking.
    }
    return {nullptr, [engine = engine_, slots](void*) { engine->budget().unreserve(slots); }};
  }

 private:
  std::shared_ptr<PortSet> ports_for(const Message& message) {
    if (!message.pipes) return std::make_shared<PortSet>(engine_, message);
    const std::scoped_lock lock(mutex_);
    std::erase_if(of_pipes_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<PortSet>& known = of_pipes_[message.pipes.get()];
    std::shared_ptr<PortSet> ports = known.lock();
    if (!ports) known = ports = std::make_shared<PortSet>(engine_, message);
    return ports;
  }

  std::shared_ptr<Engine> engine_;
  std::mutex mutex_;
  std::map<const void*, std::weak_ptr<PortSet>> of_pipes_;
};

}  // namespace
}  // namespace ofi

std::unique_ptr<Transport> make_ofi_transport(const FabricOptions& options) {
  return std::make_unique<ofi::OfiTransport>(options);
}

void recount_ranks_on_nic(const FabricOptions& options) {
  ofi::Engine::share(options)->budget().recount(options.ranks_on_nic);
}

}  // namespace ms
