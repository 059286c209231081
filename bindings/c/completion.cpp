// Intercepts MPI's calls that start, test, wait for and free requests. They drive the matches of
// MPI_Imatch, and refuse to do a queue's job. Everything else goes straight to MPI.
#include "matching.hpp"
#include "queue.hpp"

namespace ms::c {
namespace {

bool may_be_ours(int count, const MPI_Request* requests) {
  return Request::is_any_ours.load(std::memory_order_relaxed) && count > 0 && requests != nullptr;
}

int check_startable(const char* call, int count, MPI_Request* requests) {
  if (!may_be_ours(count, requests)) return MPI_SUCCESS;
  MPI_Comm comm = MPI_COMM_WORLD;
  return guard(comm, call, [&] {
    Requests::get().visit(handles(count, requests), [&](std::size_t, const auto& request) {
      if (!request->is_offered() && !request->is_stand_in) return;
      comm = request->errors_to();
      throw Error(MPI_ERR_REQUEST, request->name(),
                  request->is_offered()
                      ? ": once given to a match, it is started with MPI_Enqueue_start"
                      : ": this MPI has no such requests of its own, so match it and enqueue it");
    });
  });
}

// MPI sees a matched request as inactive, and would report it complete while a queue still runs it.
void check_fenced(std::span<const MPI_Request> requests, MPI_Comm& errors_to) {
  Requests::get().visit(requests, [&](std::size_t, const auto& request) {
    if (request->queue == MPI_QUEUE_NULL) return;
    const auto queue = Queues::get().find(request->queue);
    if (!queue || queue->is_fenced()) return;
    errors_to = request->errors_to();
    throw Error(MPI_ERR_REQUEST, request->name(),
                ": it is on a queue; complete it with MPI_Enqueue_wait and MPI_Queue_fence");
  });
}

// One call that tests or waits for requests, some of which may come from MPI_Imatch.
class Completion {
 public:
  Completion(const char* call, int count, MPI_Request* requests)
      : call_(call), requests_(requests) {
    if (!may_be_ours(count, requests)) return;
    code_ = guard(errors_to_, call, [&] {
      check_fenced(handles(count, requests), errors_to_);
      Matchings::get().visit(handles(count, requests), [&](std::size_t index, const auto& match) {
        matches_.emplace_back(index, match);
      });
    });
  }

  int test(auto* test_in_mpi, auto... arguments) {
    advance();
    if (code_ == MPI_SUCCESS) code_ = test_in_mpi(arguments...);
    return conclude();
  }

  // MPI cannot advance a match, so the call blocks in MPI only after all its matches have ended.
  // Until then, MPI_Waitany and MPI_Waitsome poll their requests through `ends_early`.
  int wait_unless(auto ends_early, auto* wait_in_mpi, auto... arguments) {
    bool has_ended = false;
    const auto is_over = [&] {
      if (advance()) return true;
      has_ended = ends_early(code_);
      return has_ended;
    };
    if (!matches_.empty() && !poll_until(timeout_or_default(), is_over)) {
      code_ = guard(errors_to_, call_, [&] {
        for (const auto& entry : matches_) entry.second->time_out(timeout_or_default());
      });
    }
    if (code_ == MPI_SUCCESS && !has_ended) code_ = wait_in_mpi(arguments...);
    return conclude();
  }

  int wait(auto* wait_in_mpi, auto... arguments) {
    return wait_unless([](int&) { return false; }, wait_in_mpi, arguments...);
  }

 private:
  // Returns true once every match has ended, or the call has failed.
  bool advance() {
    bool are_settled = true;
    for (const auto& entry : matches_) {
      if (code_ != MPI_SUCCESS) break;
      code_ = guard(errors_to_, call_, [&] { are_settled &= entry.second->advance(); });
    }
    return are_settled || code_ != MPI_SUCCESS;
  }

  int conclude() {
    for (const auto& entry : matches_) {
      if (code_ != MPI_SUCCESS || requests_[entry.first] != MPI_REQUEST_NULL) continue;
      code_ = guard(errors_to_, call_, [&] { entry.second->conclude(errors_to_); });
    }
    return code_;
  }

  const char* call_;
  MPI_Request* requests_;
  std::vector<std::pair<std::size_t, std::shared_ptr<Matching>>> matches_;
  MPI_Comm errors_to_ = MPI_COMM_WORLD;
  int code_ = MPI_SUCCESS;
};

}  // namespace

extern "C" {

int MPI_Start(MPI_Request* request) {
  const int code = check_startable(__func__, 1, request);
  return code != MPI_SUCCESS ? code : PMPI_Start(request);
}

int MPI_Startall(int count, MPI_Request requests[]) {
  const int code = check_startable(__func__, count, requests);
  return code != MPI_SUCCESS ? code : PMPI_Startall(count, requests);
}

int MPI_Request_free(MPI_Request* request) {
  if (request == nullptr) return PMPI_Request_free(request);
  const int code = guard(MPI_COMM_WORLD, __func__, [&] {
    if (const auto own = Requests::get().take(*request)) {
      own->free();
    } else if (const auto match = Matchings::get().find(*request)) {
      match->abandon();
    }
  });
  return code != MPI_SUCCESS ? code : PMPI_Request_free(request);
}

int MPI_Request_get_status(MPI_Request request, int* flag, MPI_Status* status) {
  return Completion(__func__, 1, &request).test(PMPI_Request_get_status, request, flag, status);
}

int MPI_Test(MPI_Request* request, int* flag, MPI_Status* status) {
  return Completion(__func__, 1, request).test(PMPI_Test, request, flag, status);
}

int MPI_Testall(int count, MPI_Request requests[], int* flag, MPI_Status* statuses) {
  return Completion(__func__, count, requests).test(PMPI_Testall, count, requests, flag, statuses);
}

int MPI_Testany(int count, MPI_Request requests[], int* index, int* flag, MPI_Status* status) {
  return Completion(__func__, count, requests)
      .test(PMPI_Testany, count, requests, index, flag, status);
}

int MPI_Testsome(int count, MPI_Request requests[], int* done, int indices[],
                 MPI_Status* statuses) {
  return Completion(__func__, count, requests)
      .test(PMPI_Testsome, count, requests, done, indices, statuses);
}

int MPI_Wait(MPI_Request* request, MPI_Status* status) {
  return Completion(__func__, 1, request).wait(PMPI_Wait, request, status);
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status* statuses) {
  return Completion(__func__, count, requests).wait(PMPI_Waitall, count, requests, statuses);
}

int MPI_Waitany(int count, MPI_Request requests[], int* index, MPI_Status* status) {
  const auto is_one_done = [&](int& code) {
    int flag = 0;
    code = PMPI_Testany(count, requests, index, &flag, status);
    return code != MPI_SUCCESS || flag != 0;
  };
  return Completion(__func__, count, requests)
      .wait_unless(is_one_done, PMPI_Waitany, count, requests, index, status);
}

int MPI_Waitsome(int count, MPI_Request requests[], int* done, int indices[],
                 MPI_Status* statuses) {
  const auto are_some_done = [&](int& code) {
    code = PMPI_Testsome(count, requests, done, indices, statuses);
    return code != MPI_SUCCESS || *done != 0;
  };
  return Completion(__func__, count, requests)
      .wait_unless(are_some_done, PMPI_Waitsome, count, requests, done, indices, statuses);
}

}  // extern "C"
}  // namespace ms::c
