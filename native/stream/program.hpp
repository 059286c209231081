#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "transport/lane.hpp"

namespace ms {

// A matched schedule, as streams see it: rounds of independent lanes.
struct Program {
  // Puts a stuck lane into the user's terms. `step` counts the request's starts from 1.
  class Witness {
   public:
    virtual std::string describe(std::size_t lane, std::uint64_t step) const = 0;
    // Why the lane will never move again, if that is known.
    virtual std::optional<Error> diagnose(std::size_t lane, std::uint64_t step) = 0;

   protected:
    ~Witness() = default;
  };

  std::vector<Lane> lanes;
  std::vector<std::size_t> round_ends;  // where each round's lanes stop; no round is empty
  Witness* witness = nullptr;
};

}  // namespace ms
