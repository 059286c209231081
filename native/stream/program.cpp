#include "stream/program.hpp"

#include "gpu/graveyard.hpp"
#include "stream/execution.hpp"
#include "stream/gpu/image.hpp"

namespace ms {

std::unique_ptr<Executable> load(Program program) {
  if (program.place.is_gpu() && !program.lanes.empty()) {
    return std::make_unique<gpu::Image>(std::move(program));
  }
  return std::make_unique<Execution>(std::move(program));
}

void unload(std::unique_ptr<Executable> executable, std::shared_ptr<void> owner) {
  if (!executable || !executable->program().place.is_gpu()) return executable.reset();
  gpu::defer([image = std::shared_ptr(std::move(executable)), owner = std::move(owner)]() mutable {
    image.reset();
  });
}

}  // namespace ms
