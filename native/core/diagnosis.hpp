// Explains why a request is stuck, or has finished without delivering its data.
#pragma once

#include "core/connections.hpp"

namespace ms {

class Diagnosis final : public Program::Diagnostics {
 public:
  explicit Diagnosis(const Connections& connections) : connections_(connections) {}

  [[nodiscard]] std::string describe(std::uint32_t channel, std::uint64_t step) const override;
  std::optional<Error> diagnose(Channels channels, std::uint64_t step) override;
  [[nodiscard]] std::optional<Error> find_fault() const override;
  void probe_peers(Channels channels) override;
  std::optional<Error> find_silent_peer(Channels channels, std::uint64_t step) override;

  [[nodiscard]] bool needs_verifying() const;
  // Throws if a finished start failed in its transport, or failed a check of MPISTREAM_CHECK.
  void verify(std::uint64_t finishes);

 private:
  struct Suspect {
    int rank;
    const std::string* what;
  };

  [[nodiscard]] std::vector<Suspect> suspects(Channels channels) const;
  [[nodiscard]] const Link* link_of(std::uint32_t channel) const;

  const Connections& connections_;
  std::uint64_t verified_ = 0;
};

}  // namespace ms
