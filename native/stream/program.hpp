#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/place.hpp"
#include "gpu/driver.hpp"
#include "transport/lane.hpp"

namespace ms {

// A matched schedule, as streams see it: rounds of independent lanes.
struct Program {
  // Puts a stuck lane into the user's terms. `step` counts the request's starts from 1.
  class Witness {
   public:
    [[nodiscard]] virtual std::string describe(std::size_t lane, std::uint64_t step) const = 0;
    // Why the lane will never move again, if that is known.
    virtual std::optional<Error> diagnose(std::size_t lane, std::uint64_t step) = 0;

   protected:
    ~Witness() = default;
  };

  std::vector<Lane> lanes;
  std::vector<std::size_t> round_ends;  // where each round's lanes stop; no round is empty
  Place place;
  Witness* witness = nullptr;
  // Work that other GPU streams had pending on its buffers, for the first start to follow.
  std::vector<std::shared_ptr<gpu::Event>> producers;
};

// A program that is loaded for the streams of its place.
class Executable {
 public:
  explicit Executable(Program program) : program_(std::move(program)) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] virtual std::uint64_t finishes() const = 0;

 private:
  Program program_;
};

// One with no lanes suits every stream.
std::unique_ptr<Executable> load(Program program);

// Destroys an executable, and only then `owner`, which holds the memory that its lanes name. On a
// GPU that has to wait until the device is quiet.
void unload(std::unique_ptr<Executable> executable, std::shared_ptr<void> owner);

}  // namespace ms
