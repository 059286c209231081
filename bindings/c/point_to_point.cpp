// Intercepts the making of persistent sends and receives, partitioned ones included.
#include "footprint.hpp"
#include "region_schedule.hpp"
#include "request.hpp"

// Some MPI 3 libraries have these, such as Open MPI 5.
// NOLINTBEGIN(readability-redundant-declaration)
extern "C" {
[[gnu::weak]] decltype(MPI_Psend_init) PMPI_Psend_init;
[[gnu::weak]] decltype(MPI_Precv_init) PMPI_Precv_init;
}
// NOLINTEND(readability-redundant-declaration)

namespace ms::c {
namespace {

enum class Verb { kSend, kReadySend, kBufferedSend, kReceive };

// Whether MPI can make a partitioned request for this peer. MPICH's crashes on MPI_PROC_NULL.
bool is_in_mpi([[maybe_unused]] int peer) {
#ifdef MPICH_NUMVERSION
  if (peer == MPI_PROC_NULL) return false;
#endif
  return PMPI_Psend_init != nullptr;
}

class Message final : public Request {
 public:
  Message(MPI_Comm comm, Verb verb, const void* buffer, MPI_Count count, MPI_Datatype datatype,
          int peer, int tag, std::optional<int> partitions = {})
      : Request(comm),
        verb_(verb),
        peer_(peer),
        world_peer_(peer),
        tag_(tag),
        partitions_(partitions) {
    is_stand_in = partitions && !is_in_mpi(peer);
    // Read the datatype and the communicator now, since they may be freed before the match.
    unless_refused([&] {
      MPI_Count total = 0;
      if (partitions.value_or(1) < 1 ||
          __builtin_mul_overflow(count, partitions.value_or(1), &total)) {
        throw Error(MPI_ERR_COUNT, "it needs at least one partition, and a total count that fits");
      }
      if (peer == MPI_PROC_NULL) return;
      if (peer == MPI_ANY_SOURCE) refuse_wildcard(MPI_ERR_RANK, "MPI_ANY_SOURCE");
      world_peer_ = world_rank(comm, peer);
      if (tag == MPI_ANY_TAG) refuse_wildcard(MPI_ERR_TAG, "MPI_ANY_TAG");
      if (verb == Verb::kBufferedSend) {
        throw Error(MPI_ERR_REQUEST, "MPI_Bsend_init cannot be matched; use MPI_Send_init");
      }
      items_ = Items(buffer, 0, total, datatype);
    });
  }

  [[nodiscard]] std::string name() const override {
    const std::string peer = peer_ == MPI_PROC_NULL    ? "MPI_PROC_NULL"
                             : peer_ == MPI_ANY_SOURCE ? "any rank"
                                                       : text("rank ", world_peer_);
    return text(partitions_ ? "partitioned " : "", is_receive() ? "receive from " : "send to ",
                peer, tag_ == MPI_ANY_TAG ? "" : text(", tag ", tag_));
  }

 private:
  [[noreturn]] static void refuse_wildcard(int mpi_class, const char* wildcard) {
    throw Error(mpi_class, "a request is matched once, so it cannot have the wildcard ", wildcard);
  }

  [[nodiscard]] bool is_receive() const { return verb_ == Verb::kReceive; }

  [[nodiscard]] ms_request* lower() const override {
    ms_schedule schedule{};
    ms_request_spec spec{.schedule = &schedule};
    spec.partitions = partitions_.value_or(0);
    spec.is_send = is_receive() ? 0 : 1;
    if (peer_ == MPI_PROC_NULL) {
      if (partitions_) spec.place = place_for({}, false);  // where its kernels will run
      return create(spec, {});
    }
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
    spec.place = place_for(footprint.addresses(), footprint.has_data());
    spec.is_read_only = !is_receive() && is_read_only(layout) ? 1 : 0;
    return create(spec, footprint.leased());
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
  std::optional<int> partitions_;
  Items items_;
};

// MPI's own request takes no part in a matched transfer, so MPI's calls on parts must not reach it.
int check_unmatched(const char* call, MPI_Request handle) {
  if (!Request::is_any_ours.load(std::memory_order_relaxed)) return MPI_SUCCESS;
  MPI_Comm comm = MPI_COMM_WORLD;
  return guard(comm, call, [&] {
    Requests::get().visit({&handle, 1}, [&](std::size_t, const auto& request) {
      if (!request->is_offered()) return;
      comm = request->errors_to();
      throw Error(MPI_ERR_REQUEST, request->name(),
                  ": it is matched, so use pready and parrived with MPIX_Request_get_handle");
    });
  });
}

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

#define MS_INTERCEPT_PARTITIONED(call, verb, Buffer)                                               \
  extern "C" int call(Buffer* buffer, int partitions, MPI_Count count, MPI_Datatype datatype,      \
                      int peer, int tag, MPI_Comm comm, MPI_Info info, MPI_Request* request) {     \
    using namespace ms::c;                                                                         \
    const int code = init_in_mpi(is_in_mpi(peer) ? P##call : nullptr, comm, info, request, buffer, \
                                 partitions, count, datatype, peer, tag);                          \
    return adopt<Message>(code, request, comm, Verb::verb, buffer, count, datatype, peer, tag,     \
                          partitions);                                                             \
  }

MS_INTERCEPT_PARTITIONED(MPI_Psend_init, kSend, const void)
MS_INTERCEPT_PARTITIONED(MPI_Precv_init, kReceive, void)

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define MS_GUARD(call, parameters, arguments)                \
  extern "C" int call parameters {                           \
    const int code = ms::c::check_unmatched(#call, request); \
    return code != MPI_SUCCESS ? code : P##call arguments;   \
  }

template <class List>
List list_of(int (*)(int, List, MPI_Request));  // MPIs differ in whether it is const

MS_GUARD(MPI_Pready, (int part, MPI_Request request), (part, request))
MS_GUARD(MPI_Pready_range, (int low, int high, MPI_Request request), (low, high, request))
MS_GUARD(MPI_Pready_list,
         (int length, decltype(list_of(PMPI_Pready_list)) list, MPI_Request request),
         (length, list, request))
MS_GUARD(MPI_Parrived, (MPI_Request request, int part, int* flag), (request, part, flag))
#endif
