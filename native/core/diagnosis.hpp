#pragma once

#include "core/wiring.hpp"

namespace ms {

// Finds out why a request is stuck, or has finished without delivering, and says so.
class Diagnosis final : public Program::Witness {
 public:
  explicit Diagnosis(const Wiring& wiring) : wiring_(wiring) {}

  [[nodiscard]] std::string describe(std::uint32_t channel, std::uint64_t step) const override;
  std::optional<Error> diagnose(Channels channels, std::uint64_t step) override;
  [[nodiscard]] std::optional<Error> find_fault() const override;
  void call_roll(Channels channels) override;
  std::optional<Error> find_absentee(Channels channels, std::uint64_t step) override;

  [[nodiscard]] bool needs_verifying() const;
  // Throws if one of the starts that have finished was not sound.
  void verify(std::uint64_t finishes);

 private:
  struct Suspect {
    int rank;
    const std::string* what;
  };

  [[nodiscard]] std::vector<Suspect> suspects(Channels channels) const;
  [[nodiscard]] const Link* link_of(std::uint32_t channel) const;

  const Wiring& wiring_;
  std::uint64_t verified_ = 0;
};

}  // namespace ms
