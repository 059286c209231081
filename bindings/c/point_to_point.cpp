// Intercepts the making of persistent sends and receives.
#include "layout.hpp"
#include "request.hpp"

namespace ms::c {
namespace {

enum class Verb { kSend, kReadySend, kBufferedSend, kReceive };

class Message final : public Request {
 public:
  Message(MPI_Comm comm, Verb verb, const void* buffer, MPI_Count count, MPI_Datatype datatype,
          int peer, int tag)
      : Request(comm), verb_(verb), buffer_(buffer), peer_(peer), world_peer_(peer), tag_(tag) {
    // Read the datatype and the communicator now, since they may be freed before the match.
    unless_refused([&] {
      if (peer == MPI_PROC_NULL) return;
      if (peer == MPI_ANY_SOURCE) refuse_wildcard(MPI_ERR_RANK, "MPI_ANY_SOURCE");
      world_peer_ = world_rank(comm, peer);
      if (tag == MPI_ANY_TAG) refuse_wildcard(MPI_ERR_TAG, "MPI_ANY_TAG");
      if (verb == Verb::kBufferedSend) {
        throw Error(MPI_ERR_REQUEST, "MPI_Bsend_init cannot be matched; use MPI_Send_init");
      }
      layout_ = Layout::of(count, datatype);
      if (buffer == MPI_BOTTOM && layout_.bytes() > 0) {
        throw Error(MPI_ERR_BUFFER, "MPI_BOTTOM, or a null buffer, cannot be matched");
      }
    });
  }

  [[nodiscard]] std::string name() const override {
    const std::string peer = peer_ == MPI_PROC_NULL    ? "MPI_PROC_NULL"
                             : peer_ == MPI_ANY_SOURCE ? "any rank"
                                                       : text("rank ", world_peer_);
    return text(is_receive() ? "receive from " : "send to ", peer,
                tag_ == MPI_ANY_TAG ? "" : text(", tag ", tag_));
  }

 private:
  [[noreturn]] static void refuse_wildcard(int mpi_class, const char* wildcard) {
    throw Error(mpi_class, "a request is matched once, so it cannot have the wildcard ", wildcard);
  }

  [[nodiscard]] bool is_receive() const { return verb_ == Verb::kReceive; }

  [[nodiscard]] ms_request* lower() const override {
    ms_schedule schedule{.tag = tag_};
    if (peer_ == MPI_PROC_NULL) return create({&schedule}, {});
    ms_region region = layout_.region(buffer_);
    region.element = layout_.element.c_str();
    ms_step step{.peer = world_peer_};
    step.kind = is_receive() ? MS_STEP_RECV : MS_STEP_SEND;
    step.flags = verb_ == Verb::kReadySend ? MS_READY : 0;
    (is_receive() ? step.target_buffer : step.source_buffer) = MS_REGION;
    schedule = {&step, 1, &region, 1, tag_};
    return create({.schedule = &schedule,
                   .place = place_for({region.base}, layout_.bytes() > 0),
                   .is_read_only = !is_receive() && is_read_only(region.base) ? 1 : 0},
                  {allocation_at(region.base)});
  }

  [[nodiscard]] MPI_Status status_for(std::uint64_t message_bytes) const override {
    if (!is_receive()) return make_status();
    return make_status(peer_, peer_ == MPI_PROC_NULL ? MPI_ANY_TAG : tag_,
                       static_cast<MPI_Count>(message_bytes));
  }

  Verb verb_;
  const void* buffer_;
  int peer_;
  int world_peer_;
  int tag_;
  Layout layout_;
};

}  // namespace
}  // namespace ms::c

#define MS_INTERCEPT(call, verb, Buffer, Count)                                                \
  extern "C" int call(Buffer* buffer, Count count, MPI_Datatype datatype, int peer, int tag,   \
                      MPI_Comm comm, MPI_Request* request) {                                   \
    const int code = P##call(buffer, count, datatype, peer, tag, comm, request);               \
    return ms::c::adopt<ms::c::Message>(code, request, comm, ms::c::Verb::verb, buffer, count, \
                                        datatype, peer, tag);                                  \
  }

// A matched standard send is synchronous already.
MS_INTERCEPT(MPI_Send_init, kSend, const void, int)
MS_INTERCEPT(MPI_Ssend_init, kSend, const void, int)
MS_INTERCEPT(MPI_Rsend_init, kReadySend, const void, int)
MS_INTERCEPT(MPI_Bsend_init, kBufferedSend, const void, int)
MS_INTERCEPT(MPI_Recv_init, kReceive, void, int)

#if MPI_VERSION >= 4
MS_INTERCEPT(MPI_Send_init_c, kSend, const void, MPI_Count)
MS_INTERCEPT(MPI_Ssend_init_c, kSend, const void, MPI_Count)
MS_INTERCEPT(MPI_Rsend_init_c, kReadySend, const void, MPI_Count)
MS_INTERCEPT(MPI_Bsend_init_c, kBufferedSend, const void, MPI_Count)
MS_INTERCEPT(MPI_Recv_init_c, kReceive, void, MPI_Count)
#endif
