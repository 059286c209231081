#include "transport/ofi.hpp"
#include "transport/ofi/engine.hpp"

namespace ms {
namespace ofi {
namespace {

// An End, as the core sees it.
class OfiChannel final : public Channel {
 public:
  OfiChannel(std::shared_ptr<Engine> engine, const Message& message)
      : engine_(std::move(engine)), end_(engine_->open_end(message)) {}
  ~OfiChannel() override { engine_->retire(*end_); }

  [[nodiscard]] Bytes address() const override { return end_->address(); }

  Lane connect(const Terms& terms, std::string_view peer_address) override {
    Lane lane = engine_->locked([&] { return end_->connect(terms, peer_address); });
    if (engine_->is_software()) lane.driver = engine_.get();
    return lane;
  }

  [[nodiscard]] std::string method() const override { return end_->method(); }

  [[nodiscard]] Arming arming() const override {
    return {end_->has_work() ? engine_.get() : nullptr, end_->number(), end_->follows_queue()};
  }

  void expect_pieces(std::uint64_t starts, std::vector<std::uint32_t>&& lengths) override {
    engine_->locked([&] { end_->pieces().expect(starts, std::move(lengths)); });
  }

  void check() override { engine_->inspect(*end_, false); }

  [[nodiscard]] bool needs_verifying() const override { return !engine_->is_software(); }
  void verify() override { engine_->inspect(*end_, true); }

  bool hang_up() noexcept override {
    engine_->locked([&] { end_->revoke(); });
    return false;
  }

 private:
  std::shared_ptr<Engine> engine_;
  End* end_;
};

class OfiTransport final : public Transport {
 public:
  explicit OfiTransport(const ms_fabric_options& options) : engine_(Engine::share(options)) {}

  [[nodiscard]] std::string_view name() const override { return "ofi"; }
  [[nodiscard]] std::string describe() const override { return engine_->describe(); }

  std::shared_ptr<Channel> open(const Message& message) override {
    return std::make_shared<OfiChannel>(engine_, message);
  }

 private:
  std::shared_ptr<Engine> engine_;
};

}  // namespace
}  // namespace ofi

std::unique_ptr<Transport> make_ofi_transport(const ms_fabric_options& options) {
  return std::make_unique<ofi::OfiTransport>(options);
}

}  // namespace ms
