#include "matching.hpp"

namespace ms::c {
namespace {

void check_inactive(MPI_Request handle, const Request& request) {
  int is_over = 0;
  check_mpi(PMPI_Request_get_status(handle, &is_over, MPI_STATUS_IGNORE));
  if (is_over != 0) return;
  throw Error(MPI_ERR_REQUEST, request.name(), ": it has been started; call MPI_Wait first");
}

int match(const char* call, int count, MPI_Request* requests) {
  MPI_Comm comm = MPI_COMM_WORLD;
  return guard(comm, call, [&] {
    const double limit = timeout();
    Matching matching(handles(count, requests), comm);
    if (!poll_until(limit, [&] { return matching.advance(); })) matching.time_out(limit);
    matching.conclude(comm);
  });
}

int begin_match(const char* call, int count, MPI_Request* requests, MPI_Request* match) {
  MPI_Comm comm = MPI_COMM_WORLD;
  return guard(comm, call, [&] {
    MPI_Request& handle = required(match, "the match argument");
    const auto matching = std::make_shared<Matching>(handles(count, requests), comm);
    handle = Matching::publish(matching);
    matching->advance();
  });
}

}  // namespace

Matching::Matching(std::span<const MPI_Request> handles, MPI_Comm& errors_to) {
  if (ms_in_kernel() != 0) throw Error(MPI_ERR_OTHER, "a host function may not call mpistream");
  for (std::size_t index = 0; index < handles.size(); ++index) {
    if (handles[index] == MPI_REQUEST_NULL) continue;
    std::shared_ptr<Request> request = Requests::get().find(handles[index]);
    if (!request) refuse_unknown_request(index);
    errors_to = request->errors_to();
    world::connected();  // bad settings, or a bad link order, explain whatever else is wrong
    request->check_matchable();
    check_inactive(handles[index], *request);
    pending_.push_back(std::move(request));
  }
  ms_match* match = nullptr;
  check(ms_match_create(&match));
  match_.reset(match);
  for (const auto& request : pending_) {
    errors_to = request->errors_to();
    request->offer(match);
  }
}

MPI_Request Matching::publish(const std::shared_ptr<Matching>& matching) {
  // A failure is not given to MPI, which would raise it on the wrong communicator.
  const auto query = [](void*, MPI_Status* status) {
    return guard(MPI_COMM_NULL, "MPI_Imatch", [&] { *status = make_status(); });
  };
  // MPI calls this before it can reuse the handle.
  const auto forget = [](void* state) -> int {
    Matchings::get().take(static_cast<Matching*>(state)->handle_);
    return MPI_SUCCESS;
  };
  const auto cancel = [](void*, int) -> int { return MPI_SUCCESS; };
  check_mpi(PMPI_Grequest_start(query, forget, cancel, matching.get(), &matching->handle_));
  Request::is_any_ours = true;
  Matchings::get().put(matching->handle_, matching);
  return matching->handle_;
}

bool Matching::advance() {
  const std::scoped_lock lock(mutex_);
  if (is_settled_) return true;
  const std::size_t* settled = nullptr;
  std::size_t count = 0;
  const bool is_over = check(ms_match_test(match_.get(), 0, &settled, &count));
  for (; taken_ < count; ++taken_) {
    const std::size_t index = settled[taken_];
    const auto request = std::exchange(pending_[index], nullptr);
    try {
      if (request->test_match()) continue;
      throw Error(MPI_ERR_REQUEST, request->name(), ": it had failed, and is in a later match");
    } catch (const Error& error) {
      fail(error, request);
    }
  }
  if (is_over) settle();
  return is_settled_;
}

void Matching::time_out(double seconds) {
  const std::scoped_lock lock(mutex_);
  if (is_settled_) return;
  std::erase(pending_, nullptr);
  fail(Error(MPI_ERR_OTHER, "the match timed out after ", seconds,
             " s (MPISTREAM_TIMEOUT): ", ms_match_describe(match_.get())),
       pending_.at(0));
  settle();
}

void Matching::abandon() {
  const std::scoped_lock lock(mutex_);
  if (!is_settled_) settle();
}

void Matching::conclude(MPI_Comm& errors_to) const {
  if (!error_) return;
  errors_to = culprit_->errors_to();
  throw Error(*error_);
}

void Matching::fail(const Error& error, const std::shared_ptr<Request>& culprit) {
  if (error_) return;
  error_ = error;
  culprit_ = culprit;
}

void Matching::settle() {
  is_settled_ = true;
  pending_.clear();
  if (handle_ != MPI_REQUEST_NULL) check_mpi(PMPI_Grequest_complete(handle_));
}

extern "C" {

int MPI_Match(MPI_Request* request) { return match(__func__, 1, request); }

int MPI_Matchall(int count, MPI_Request requests[]) { return match(__func__, count, requests); }

int MPI_Imatch(MPI_Request* request, MPI_Request* match) {
  return begin_match(__func__, 1, request, match);
}

int MPI_Imatchall(int count, MPI_Request requests[], MPI_Request* match) {
  return begin_match(__func__, count, requests, match);
}

int MPI_Is_matched(MPI_Request request, int* flag) {
  MPI_Comm comm = MPI_COMM_WORLD;
  return guard(comm, __func__, [&] {
    required(flag, "flag") = 0;
    const auto known = Requests::get().find(request);
    if (!known || !known->is_offered()) return;
    comm = known->errors_to();
    world::poll();
    *flag = known->test_match() ? 1 : 0;
  });
}

int MPIX_Request_get_handle(MPI_Request request, unsigned long long* handle) {
  MPI_Comm comm = MPI_COMM_WORLD;
  return guard(comm, __func__, [&] {
    const auto known = Requests::get().find(request);
    if (known) comm = known->errors_to();
    const ms_request* matched = known ? known->matched() : nullptr;
    required(handle, "handle") = matched != nullptr ? ms_request_handle(matched) : 0;
    if (*handle == 0) throw Error(MPI_ERR_REQUEST, "only a matched partitioned request has one");
  });
}

}  // extern "C"
}  // namespace ms::c
