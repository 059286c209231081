// Intercepts the making of persistent sends and receives.
#include "footprint.hpp"
#include "region_schedule.hpp"
#include "request.hpp"

namespace ms::c {
namespace {

enum class Verb { kSend, kReadySend, kBufferedSend, kReceive };

class Message final : public Request {
 public:
  Message(MPI_Comm comm, Verb verb, const void* buffer, MPI_Count count, MPI_Datatype datatype,
          int peer, int tag)
      : Request(comm), verb_(verb), peer_(peer), world_peer_(peer), tag_(tag) {
    // Read the datatype and the communicator now, since they may be freed before the match.
    unless_refused([&] {
      if (peer == MPI_PROC_NULL) return;
      if (peer == MPI_ANY_SOURCE) refuse_wildcard(MPI_ERR_RANK, "MPI_ANY_SOURCE");
      world_peer_ = world_rank(comm, peer);
      if (tag == MPI_ANY_TAG) refuse_wildcard(MPI_ERR_TAG, "MPI_ANY_TAG");
      if (verb == Verb::kBufferedSend) {
        throw Error(MPI_ERR_REQUEST, "MPI_Bsend_init cannot be matched; use MPI_Send_init");
      }
      items_ = Items(buffer, 0, count, datatype);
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
    ms_schedule schedule{};
    if (peer_ == MPI_PROC_NULL) return create({&schedule}, {});
    const Layout layout = Layout::of(items_);
    ms_step step{.peer = world_peer_};
    step.kind = is_receive() ? MS_STEP_RECV : MS_STEP_SEND;
    step.flags = verb_ == Verb::kReadySend ? MS_READY : 0;
    RegionSchedule steps;
    steps.add_message(step, layout);
    schedule = steps.schedule();
    schedule.tag = tag_;
    Footprint footprint;
    footprint.add(layout);
    return create({.schedule = &schedule,
                   .place = place_for(footprint.addresses(), footprint.has_data()),
                   .is_read_only = !is_receive() && is_read_only(layout) ? 1 : 0},
                  footprint.leased());
  }

  [[nodiscard]] MPI_Status status_for(std::uint64_t message_bytes) const override {
    if (!is_receive()) return make_status();
    return make_status(peer_, peer_ == MPI_PROC_NULL ? MPI_ANY_TAG : tag_,
                       static_cast<MPI_Count>(message_bytes));
  }

  Verb verb_;
  int peer_;
  int world_peer_;
  int tag_;
  Items items_;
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
