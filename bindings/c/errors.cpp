#include "errors.hpp"

#include <array>
#include <cstdio>
#include <map>
#include <mutex>
#include <vector>

namespace ms::c {
namespace {

// MPI has a limited number of codes and MPI 3 cannot return one, so each class reuses a few.
constexpr std::size_t kCodesPerClass = 32;

int code_for(int mpi_class, const std::string& message) {
  struct Ring {
    std::vector<int> codes;
    std::size_t uses = 0;
  };
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Ring& ring = immortal<std::map<int, Ring>>()[mpi_class];
  if (ring.codes.size() < kCodesPerClass) {
    int code = 0;
    if (PMPI_Add_error_code(mpi_class, &code) != MPI_SUCCESS) return mpi_class;
    ring.codes.push_back(code);
  }
  const int code = ring.codes[ring.uses++ % ring.codes.size()];
  PMPI_Add_error_string(code, message.substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
  return code;
}

bool is_mpi_running() {
  int has_begun = 0;
  int has_ended = 0;
  PMPI_Initialized(&has_begun);
  PMPI_Finalized(&has_ended);
  return has_begun != 0 && has_ended == 0;
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(MPI_ERR_NO_MEM, "out of memory");
  } catch (const std::exception& error) {
    return Error(MPI_ERR_INTERN, error.what());
  }
}

}  // namespace

Error core_error(ms_status status, int misuse) {
  int mpi_class = status == MS_ERR_USAGE ? misuse : MPI_ERR_OTHER;
  if (status == MS_ERR_MATCH) mpi_class = MPI_ERR_NOT_SAME;
  if (status == MS_ERR_MEMORY) mpi_class = MPI_ERR_NO_MEM;
  if (status == MS_ERR_INTERNAL) mpi_class = MPI_ERR_INTERN;
  return Error(mpi_class, ms_last_error());
}

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  int mpi_class = MPI_ERR_OTHER;
  PMPI_Error_string(code, reason.data(), &length);
  PMPI_Error_class(code, &mpi_class);
  throw Error(mpi_class, reason.data());
}

bool has_handler(MPI_Comm comm, MPI_Errhandler handler) {
  MPI_Errhandler own = MPI_ERRHANDLER_NULL;
  if (PMPI_Comm_get_errhandler(comm, &own) != MPI_SUCCESS) return false;
  const bool is_same = own == handler;
  PMPI_Errhandler_free(&own);
  return is_same;
}

int report(MPI_Comm comm, const char* call) noexcept {
  int code = MPI_ERR_INTERN;
  try {
    const Error error = current_error();
    const std::string message = text(call, ": ", error.what());
    const bool is_running = is_mpi_running();
    // MPI's own last words may cut the message short, or be lost as the job is torn down.
    if (!is_running || (comm != MPI_COMM_NULL && has_handler(comm, MPI_ERRORS_ARE_FATAL))) {
      std::fprintf(stderr, "mpistream: %s\n", message.c_str());
      if (is_running) ms_trace_end(message.c_str());
    }
    if (!is_running) return error.mpi_class();
    code = code_for(error.mpi_class(), message);
    if (comm != MPI_COMM_NULL) PMPI_Comm_call_errhandler(comm, code);
  } catch (...) {  // NOLINT(bugprone-empty-catch): only the bare code can be returned
  }
  return code;
}

}  // namespace ms::c
