// A matched request in the form that streams run: a Program, and its Rounds of lanes.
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

class Partitions;
class RequestStats;

// Rounds run one after another. The lanes of one round are independent of each other.
struct Rounds {
  std::vector<Lane> lanes;
  std::vector<std::size_t> ends;  // the index after each round's last lane; no round is empty
};

// The parts of a matched request that stay the same when a revision replaces its rounds.
struct Program {
  // Explains stuck lanes to the user. `step` counts the request's starts from 1.
  class Diagnostics {
   public:
    using Channels = std::span<const std::uint32_t>;

    [[nodiscard]] virtual std::string describe(std::uint32_t channel, std::uint64_t step) const = 0;
    // Returns the reason why these channels will never move again, if one is known.
    virtual std::optional<Error> diagnose(Channels channels, std::uint64_t step) = 0;
    // Returns a transport's error on any of the request's channels.
    [[nodiscard]] virtual std::optional<Error> find_fault() const = 0;
    // The first sends liveness probes to the peers. The second reports one that has not answered.
    virtual void probe_peers(Channels channels) = 0;
    virtual std::optional<Error> find_silent_peer(Channels channels, std::uint64_t step) = 0;

   protected:
    ~Diagnostics() = default;
  };

  // Numbers the lane's channel, and collects its driver and the host memory that a GPU must map.
  void enlist(Lane& lane);

  Place place;
  Diagnostics* diagnostics = nullptr;
  RequestStats* stats = nullptr;  // like `diagnostics`, null for a doorbell
  // The first start waits for these events, which follow other GPU streams' work on the buffers.
  std::vector<std::shared_ptr<gpu::Event>> producers;
  std::vector<HostMemory> host_memory;
  std::vector<Driver*> drivers;
  std::size_t channels = 0;
  std::optional<std::size_t> capacity;  // the size of the buffers, if revisions will come
  trace::Label label;
  Partitions* partitions = nullptr;  // set for a partitioned request
};

// New rounds for an executable, which its stream installs between two starts.
class Revision : NonCopyable {
 public:
  virtual ~Revision() = default;
};

// A program that has been loaded for the host or for one GPU.
class Executable : NonCopyable {
 public:
  explicit Executable(Program program) : program_(std::move(program)) {}
  virtual ~Executable() = default;

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] virtual std::uint64_t finishes() const = 0;

  // Prepares new rounds without touching a stream. The executable owns the result until recycle().
  virtual Revision* revise(Rounds rounds) = 0;
  virtual void recycle(Revision* spent) = 0;

 private:
  Program program_;
};

// A program with no lanes can run on any stream, whatever its place.
std::unique_ptr<Executable> load(Program program, Rounds rounds);

// Destroys the executable and then `owner`, which holds the memory that the lanes point to. On a
// GPU, both are deferred until none of our streams can be blocked.
void unload(std::unique_ptr<Executable> executable, std::shared_ptr<void> owner);

}  // namespace ms
