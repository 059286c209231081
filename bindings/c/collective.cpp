#include "collective.hpp"

namespace ms::c {

void Collective::join(MPI_Comm comm, int mpi_code, const std::function<std::string()>& bind) {
  if (&PMPI_Barrier_init == nullptr) is_any_ours = is_stand_in = true;
  if (!context()) return;
  if (is_intercommunicator(comm)) {
    refusal_.emplace(MPI_ERR_COMM, "a collective on an intercommunicator cannot be matched");
    return;
  }
  sequence_ = ++context()->collectives;
  series_ = context()->series_of(sequence_, world_rank(comm, 0));
  std::string statement;
  unless_refused([&] {
    check_mpi(mpi_code);
    statement = bind();
  });
  agreement_ = propose(comm, refusal_ ? refusal_->what() : statement, refusal_.has_value());
}

std::shared_ptr<Allocation> Collective::allocate_scratch(ms_place place, std::int64_t bytes,
                                                         void*& zeroing) {
  if (bytes == 0) return nullptr;
  if (place.vendor != MS_HOST) check(ms_gpu_intake_stream(place, &zeroing));
  auto scratch = std::make_shared<Allocation>(place, bytes, zeroing);
  ms_memory_withhold_from_children(scratch->address);
  return scratch;
}

}  // namespace ms::c
