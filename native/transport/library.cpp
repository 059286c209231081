#include "transport/library.hpp"

namespace ms {
namespace {

template <class... Arguments>
Mpi::Handle invoke(const Mpi& mpi, const ms_library_call& call, Arguments... arguments) {
  using Function = int (*)(Arguments..., Mpi::Handle, Mpi::Handle*);
  return mpi.start("the MPI library's collective", reinterpret_cast<Function>(call.function),
                   arguments..., *call.comm);
}

}  // namespace

LibraryCall::LibraryCall(const Mpi& mpi, int ranks, const ms_library_call& call, Message source,
                         Message target)
    : mpi_(mpi),
      ranks_(ranks),
      call_(call),
      source_(std::move(source)),
      target_(std::move(target)),
      source_buffer_(source_, false),
      target_buffer_(target_, false) {}

Lane LibraryCall::source_lane() {
  Lane lane = source_buffer_.lane(source_, {source_.bytes});
  lane.signal.flag = &flags_->started;
  lane.host_memory.push_back({flags_.span()});
  return lane;
}

Lane LibraryCall::target_lane() {
  Lane lane = target_buffer_.lane(target_, {target_.bytes});
  lane.gate.flag = &flags_->finished;
  lane.driver = this;
  return lane;
}

Mpi::Handle LibraryCall::post() const {
  const std::span source = source_buffer_.memory();
  const std::span target = target_buffer_.memory();
  const bool is_in_place = call_.in_place != nullptr && !source_buffer_.is_staged();
  void* from = is_in_place ? call_.in_place : source.data();
  void* to = is_in_place ? source.data() : target.data();
  const Mpi::Handle type = call_.datatype;
  switch (call_.kind) {
    case MS_LIBRARY_BARRIER:
      return invoke(mpi_, call_);
    case MS_LIBRARY_BCAST:
      return invoke(mpi_, call_, target.empty() ? from : to, call_.count, type, call_.root);
    case MS_LIBRARY_ALLGATHER:
      if (call_.counts == nullptr) {
        return invoke(mpi_, call_, from, call_.count, type, to, call_.count, type);
      }
      return invoke(mpi_, call_, from, call_.count, type, to, call_.counts, call_.counts + ranks_,
                    type);
    case MS_LIBRARY_REDUCE_SCATTER:
      if (call_.counts != nullptr)
        return invoke(mpi_, call_, from, to, call_.counts, type, call_.op);
      [[fallthrough]];
    default:
      return invoke(mpi_, call_, from, to, call_.count, type, call_.op);
  }
}

bool LibraryCall::drive() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  try {
    if (lock && !error_ && !has_hung_up_) advance();
  } catch (const Error& error) {
    error_ = error;
  }
  return false;  // MPI does not say whether any data moved.
}

void LibraryCall::advance() {
  // Acquire: orders the stream's packing before MPI reads the buffer.
  if (!request_ && __atomic_load_n(&flags_->started, __ATOMIC_ACQUIRE) > posted_) {
    request_ = post();
    ++posted_;
  }
  if (!request_ || !mpi_.test(*request_)) return;
  request_.reset();
  // Release: orders MPI's use of the buffers before the stream's.
  __atomic_store_n(&flags_->finished, posted_, __ATOMIC_RELEASE);
}

void LibraryCall::check() {
  const std::scoped_lock lock(mutex_);
  if (error_) throw Error(*error_);
}

bool LibraryCall::hang_up() noexcept {
  const std::scoped_lock lock(mutex_);
  has_hung_up_ = true;
  // A collective cannot be cancelled, so its memory must never be freed.
  if (request_) kept_for_mpi_ = weak_from_this().lock();
  return request_.has_value();
}

}  // namespace ms
