#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/place.hpp"
#include "gpu/driver.hpp"
#include "trace/span.hpp"
#include "transport/lane.hpp"

namespace ms {

class RequestStats;

// A matched schedule, as streams see it: rounds of independent lanes.
struct Rounds {
  std::vector<Lane> lanes;
  std::vector<std::size_t> ends;  // where each round's lanes stop; no round is empty
};

// What stays the same for as long as a request is matched, whatever rounds it runs.
struct Program {
  // Puts a stuck lane into the user's terms. `step` counts the request's starts from 1.
  class Diagnostics {
   public:
    using Channels = std::span<const std::uint32_t>;

    [[nodiscard]] virtual std::string describe(std::uint32_t channel, std::uint64_t step) const = 0;
    // Why these will never move again, if that is known.
    virtual std::optional<Error> diagnose(Channels channels, std::uint64_t step) = 0;
    // A transport's error on any of its channels.
    [[nodiscard]] virtual std::optional<Error> find_fault() const = 0;
    // Asks their peers whether they are still there, and finds one that has not answered.
    virtual void probe_peers(Channels channels) = 0;
    virtual std::optional<Error> find_silent_peer(Channels channels, std::uint64_t step) = 0;

   protected:
    ~Diagnostics() = default;
  };

  // Takes over what a channel's lanes need mapped and driven.
  void enlist(Lane& lane);

  Place place;
  Diagnostics* diagnostics = nullptr;
  RequestStats* stats = nullptr;  // like `diagnostics`, null for a doorbell
  // Work that other GPU streams had pending on its buffers, for the first start to follow.
  std::vector<std::shared_ptr<gpu::Event>> producers;
  std::vector<HostMemory> host_memory;
  std::vector<Driver*> drivers;
  std::size_t channels = 0;
  std::optional<std::size_t> capacity;  // if it is going to be revised: the bytes of its buffers
  trace::Label label;
};

// Other rounds for an executable, which its stream installs between two starts.
class Revision {
 public:
  Revision() = default;
  Revision(const Revision&) = delete;
  Revision& operator=(const Revision&) = delete;
  virtual ~Revision() = default;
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

  // Disturbs no stream. The revision is the executable's, until it is given back as `spent`.
  virtual Revision* revise(Rounds rounds) = 0;
  virtual void recycle(Revision* spent) = 0;

 private:
  Program program_;
};

// One with no lanes suits every stream.
std::unique_ptr<Executable> load(Program program, Rounds rounds);

// Destroys an executable, and only then `owner`, which holds the memory that its lanes name. On a
// GPU that has to wait until the device is quiet.
void unload(std::unique_ptr<Executable> executable, std::shared_ptr<void> owner);

}  // namespace ms
