#include "stream/program.hpp"

#include "gpu/deferred_free.hpp"
#include "stream/gpu/image.hpp"
#include "stream/host/execution.hpp"

namespace ms {

void Program::enlist(Lane& lane) {
  host_memory.insert(host_memory.end(), lane.host_memory.begin(), lane.host_memory.end());
  lane.host_memory.clear();
  if (lane.driver != nullptr) drivers.push_back(lane.driver);
  lane.channel = static_cast<std::uint32_t>(channels++);
}

std::unique_ptr<Executable> load(Program program, Rounds rounds) {
  if (program.place.is_gpu() && !rounds.lanes.empty()) {
    return std::make_unique<gpu::Image>(std::move(program), rounds);
  }
  return std::make_unique<Execution>(std::move(program), std::move(rounds));
}

void unload(std::unique_ptr<Executable> executable, std::shared_ptr<void> owner) {
  if (!executable || !executable->program().place.is_gpu()) return executable.reset();
  gpu::defer_free([image = std::shared_ptr(std::move(executable)),
                   owner = std::move(owner)]() mutable { image.reset(); });
}

}  // namespace ms
