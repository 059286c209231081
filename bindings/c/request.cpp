#include "request.hpp"

#include "queue.hpp"

namespace ms::c {

constexpr std::string_view kDisagrees = "disagrees with a peer: ";

Request::Request(MPI_Comm comm) : context_(Context::of(comm)) {
  if (context_) return;
  refusal_.emplace(MPI_ERR_COMM,
                   "its communicator must come from MPI_COMM_WORLD or MPI_COMM_SELF, by calls "
                   "made in C or C++");
}

MPI_Comm Request::errors_to() const {
  return context_ ? context_->errors_to.load() : MPI_COMM_WORLD;
}

void Request::check_matchable() const {
  if (refusal_) throw Error(refusal_->mpi_class(), name(), ": ", refusal_->what());
}

ms_place Request::place_for(const std::vector<const void*>& buffers, bool has_data) const {
  if (!has_data && place_if_empty) return *place_if_empty;
  std::optional<ms_place> common;
  const ms_place gpu = gpu_in_use();
  for (const void* buffer : buffers) {
    const std::optional<ms_place> place = place_of(buffer, gpu);
    if (!place || (!has_data && place->vendor == MS_HOST)) continue;
    if (common && (common->vendor != place->vendor || common->device != place->device)) {
      throw Error(MPI_ERR_BUFFER, "its buffers must all be on the host, or on one GPU");
    }
    common = place;
  }
  if (!common) common = Queue::newest_place();
  return common ? *common : current_place();
}

ms_request* Request::create(ms_request_spec spec, Leased leased) const {
  const std::string own_name = name();
  ms_comm* comm = world::connected();
  spec.name = own_name.c_str();
  spec.space = context_->space;
  spec.lease = lease(std::move(leased));
  ms_request* request = nullptr;
  check(ms_request_create(comm, &spec, &request));
  return request;
}

// The ranks agreed on a collective when they made it, so the others must be told of a later
// refusal.
ms_request* Request::lower_or_leave() const {
  try {
    return lower();
  } catch (const Error& error) {
    const std::string why = text("cannot match its ", name(), ": ", error.what());
    if (agreement_) check(ms_comm_leave(world::connected(), series_, 0, why.c_str()));
    throw;
  }
}

void Request::offer(ms_match* match) {
  const std::scoped_lock lock(mutex_);
  is_any_ours = true;
  try {
    if (!is_offered()) core_ = lower_or_leave();
    if (agreement_) ms_request_set_agreement(core_, agreement_.get(), series_, 1);
    check(ms_match_add(match, core_));
  } catch (const Error& error) {
    withdraw();
    throw Error(error.mpi_class(), name(), ": ", error.what());
  }
}

bool Request::test_match() {
  const std::scoped_lock lock(mutex_);
  if (is_matched_) return true;
  if (!is_offered()) {
    throw Error(MPI_ERR_REQUEST, name(), ": it was freed, or had failed, during the match");
  }
  try {
    if (!check(ms_request_test_match(core_))) return false;
  } catch (const Error& error) {
    const bool is_passed_on = std::string_view(error.what()).find(kDisagrees) != std::string::npos;
    // A late rank would find its neighbours' offers taken back, and never see their disagreement.
    if (agreement_ && error.mpi_class() == MPI_ERR_NOT_SAME && !is_passed_on) {
      ms_comm_leave(world::connected(), series_, 0, text(kDisagrees, error.what()).c_str());
    }
    withdraw();
    throw is_passed_on ? Error(MPI_ERR_NOT_SAME, error.what()) : error;
  }
  status_ = status_for(ms_request_message_bytes(core_));
  is_matched_ = true;
  return true;
}

void Request::free() noexcept {
  const std::scoped_lock lock(mutex_);
  withdraw();
}

void Request::withdraw() noexcept {
  is_matched_ = false;
  ms_request* core = core_.exchange(nullptr);
  if (core == nullptr) return;
  // After a failure, a transfer may still be writing the buffer that the caller is about to reuse.
  poll_until(timeout_or_default(), [&] { return ms_request_withdraw(core) != MS_PENDING; });
  ms_request_free(core);
  collect_leases();
}

MPI_Status Request::status_for(std::uint64_t) const { return make_status(); }

void refuse_unknown_request(std::size_t index) {
  world::check_open();  // Its error is clearer if we never saw MPI_Init.
  throw Error(MPI_ERR_REQUEST, "request ", index,
              " has been freed, or is not from MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, "
              "MPI_Recv_init, MPI_Psend_init, MPI_Precv_init, MPI_Barrier_init, "
              "MPI_Allreduce_init, MPI_Alltoall_init, "
              "MPI_Alltoallv_init or a neighbour collective");
}

MPI_Status make_status(int source, int tag, MPI_Count bytes) {
  MPI_Status status{};
  status.MPI_SOURCE = source;
  status.MPI_TAG = tag;
  status.MPI_ERROR = MPI_SUCCESS;
  check_mpi(PMPI_Status_set_cancelled(&status, 0));
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
  check_mpi(PMPI_Status_set_elements_c(&status, MPI_BYTE, bytes));
#else
  check_mpi(PMPI_Status_set_elements_x(&status, MPI_BYTE, bytes));
#endif
  return status;
}

}  // namespace ms::c
