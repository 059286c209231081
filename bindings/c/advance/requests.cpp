// MPI Advance's calls that make, match and free requests.
#include <climits>
#include <utility>
#include <vector>

#include "objects.hpp"
#include "world.hpp"

namespace ms::c::advance {
namespace {

// In MPI Advance a match call pairs with any match call of its peer that has the same tag, so two
// ranks may both match their sends first. Waiting for the true partner would hang them. So after
// this long the call returns, and the request's first start finishes the match.
constexpr double kPatienceSeconds = 0.2;

using Operations = std::vector<Operation*>;

template <class Init>
int make(const char* call, const void* data, MPIS_Request* handle, Init init) {
  return entry(call, [&] {
    required(handle, "the request argument") = nullptr;
    MPI_Request request = MPI_REQUEST_NULL;
    pass_on(init(&request));
    *handle = new MPIS_Request_struct{Operation::make(request, data), false};
  });
}

#if MPI_VERSION >= 4
#define MS_INIT(kind, buffer, count, ...) MPI_##kind##_init_c(buffer, count, __VA_ARGS__)
#else
int narrow(MPI_Count count) {
  if (std::in_range<int>(count)) return static_cast<int>(count);
  throw Error(MPI_ERR_COUNT, "this MPI takes counts up to ", INT_MAX, ", not ", count);
}
#define MS_INIT(kind, buffer, count, ...) \
  MPI_##kind##_init(buffer, ms::c::advance::narrow(count), __VA_ARGS__)
#endif

const void* data_of(const void* buffer, MPI_Count count, int peer) {
  return count > 0 && peer != MPI_PROC_NULL ? buffer : nullptr;
}

Operations offer(MPIS_Queue queue, std::span<MPIS_Request> requests) {
  Operations operations;
  for (MPIS_Request request : requests) {
    Operation* operation = operation_of(request);
    if (operation == nullptr) continue;
    if (operation->state != Operation::State::kNew) {
      operation->refuse(MPIS_INVALID_REQUEST_STATE, "it has been matched before");
    }
    operations.push_back(operation);
  }
  for (Operation* operation : operations) operation->offer(place_of_queue(queue));
  return operations;
}

// If one match fails, the others are still awaited before the error is raised.
void await(Operations pending) {
  int failure = MPI_SUCCESS;
  poll_until(kPatienceSeconds, [&] {
    std::erase_if(pending, [&](Operation* operation) {
      try {
        return operation->test();
      } catch (const Reported& reported) {
        failure = reported.code;
        return true;
      }
    });
    return pending.empty();
  });
  for (Operation* operation : pending) operation->state = Operation::State::kMatched;
  pass_on(failure);
}

int match(const char* call, MPIS_Queue queue, int count, MPIS_Request* requests) {
  return entry(call, [&] { await(offer(queue, handles(count, requests))); });
}

int wait_all(const char* call, int count, MPIS_Request* matches) {
  return entry(call, [&] {
    Operations operations;
    for (MPIS_Request match : handles(count, matches)) {
      if (match == nullptr) continue;
      if (!match->is_match) {
        match->operation->refuse(MPIS_UNSUPPORTED_BEHAVIOR,
                                 "only a match can be awaited here; use MPIS_Queue_wait");
      }
      operations.push_back(match->operation.get());
    }
    std::vector<std::unique_ptr<MPIS_Request_struct>> owned;
    for (MPIS_Request& match : handles(count, matches)) {
      owned.emplace_back(std::exchange(match, nullptr));
    }
    await(operations);
  });
}

int free_all(const char* call, int count, MPIS_Request* requests) {
  return entry(call, [&] {
    for (MPIS_Request& handle : handles(count, requests)) {
      const std::unique_ptr<MPIS_Request_struct> request(std::exchange(handle, nullptr));
      if (request && !request->is_match) request->operation->free();
    }
  });
}

}  // namespace
}  // namespace ms::c::advance

using namespace ms::c::advance;
using ms::c::required;

extern "C" {

MPIS_Request_struct* const MPIS_REQUEST_NULL = nullptr;

int MPIS_Send_init(const void* buffer, MPI_Count count, MPI_Datatype datatype, int dest, int tag,
                   MPI_Comm comm, MPI_Info, MPIS_Request* request) {
  return make(__func__, data_of(buffer, count, dest), request, [&](MPI_Request* made) {
    return MS_INIT(Send, buffer, count, datatype, dest, tag, comm, made);
  });
}

int MPIS_Rsend_init(const void* buffer, MPI_Count count, MPI_Datatype datatype, int dest, int tag,
                    MPI_Comm comm, MPI_Info, MPIS_Request* request) {
  return make(__func__, data_of(buffer, count, dest), request, [&](MPI_Request* made) {
    return MS_INIT(Rsend, buffer, count, datatype, dest, tag, comm, made);
  });
}

int MPIS_Recv_init(void* buffer, MPI_Count count, MPI_Datatype datatype, int source, int tag,
                   MPI_Comm comm, MPI_Info, MPIS_Request* request) {
  return make(__func__, data_of(buffer, count, source), request, [&](MPI_Request* made) {
    return MS_INIT(Recv, buffer, count, datatype, source, tag, comm, made);
  });
}

int MPIS_Barrier_init(MPI_Comm comm, MPI_Info info, MPIS_Request* request) {
  return make(__func__, nullptr, request,
              [&](MPI_Request* made) { return MPI_Barrier_init(comm, info, made); });
}

int MPIS_Allreduce_init(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype,
                        MPI_Op op, MPI_Comm comm, MPI_Info info, MPIS_Request* request) {
  return make(__func__, count > 0 ? recvbuf : nullptr, request, [&](MPI_Request* made) {
    return MPI_Allreduce_init(sendbuf, recvbuf, count, datatype, op, comm, info, made);
  });
}

int MPIS_Request_free(MPIS_Request* request) { return free_all(__func__, 1, request); }

int MPIS_Request_freeall(int count, MPIS_Request requests[]) {
  return free_all(__func__, count, requests);
}

int MPIS_Match(MPIS_Request* request, MPI_Status*) {
  return match(__func__, MPIS_QUEUE_NULL, 1, request);
}

int MPIS_Matchall(int count, MPIS_Request requests[], MPI_Status*) {
  return match(__func__, MPIS_QUEUE_NULL, count, requests);
}

int MPIS_Queue_match(MPIS_Queue queue, MPIS_Request* request, MPI_Status*) {
  return match(__func__, queue, 1, request);
}

int MPIS_Imatch(MPIS_Request* request, MPIS_Request* match) {
  return entry(__func__, [&] {
    required(match, "the match argument");
    const bool is_null = offer(MPIS_QUEUE_NULL, ms::c::handles(1, request)).empty();
    *match = is_null ? nullptr : new MPIS_Request_struct{(*request)->operation, true};
  });
}

int MPIS_Is_matched(MPIS_Request* request, int* flag) {
  return entry(__func__, [&] {
    required(flag, "flag") = 0;
    MPIS_Request handle = required(request, "the request argument");
    if (handle == nullptr || handle->is_match) return;
    handle->operation->test();
    *flag = handle->operation->state == Operation::State::kMatched ? 1 : 0;
  });
}

int MPIS_Wait(MPIS_Request* match, MPI_Status*) { return wait_all(__func__, 1, match); }

int MPIS_Waitall(int count, MPIS_Request matches[], MPI_Status*) {
  return wait_all(__func__, count, matches);
}

}  // extern "C"
