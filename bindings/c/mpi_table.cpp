#include <type_traits>

#include "world.hpp"

namespace ms::c {
namespace {

// MPICH's handles are ints and Open MPI's are pointers. Only a C cast takes both.
template <class Handle>
ms_mpi_handle to_word(Handle handle) {
  return (ms_mpi_handle)handle;
}

// Lends a word to MPI as a handle, for the length of one call.
template <class Handle>
class Lent : NonCopyable {
 public:
  explicit Lent(ms_mpi_handle* word) : word_(word), handle_((Handle)*word) {}
  ~Lent() { *word_ = to_word(handle_); }

  operator Handle*() { return &handle_; }

 private:
  ms_mpi_handle* word_;
  Handle handle_;
};

template <class Parameter, class Argument>
auto to_parameter(Argument argument) {
  if constexpr (std::is_same_v<Argument, ms_mpi_handle*>) {
    return Lent<std::remove_pointer_t<Parameter>>(argument);
  } else {
    return (Parameter)argument;
  }
}

// Calls an MPI function with the core's arguments, whose types come from the field of ms_mpi.
template <auto Function, class... Arguments>
int adapted(Arguments... arguments) {
  return [&]<class... Parameters>(int (*)(Parameters...)) {
    return Function(to_parameter<Parameters>(arguments)...);
  }(Function);
}

int tag_limit() {
  constexpr int kLeastAllowed = 32767;
  const int* limit = nullptr;
  int is_known = 0;
  check_mpi(PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&limit), &is_known));
  return is_known != 0 ? *limit : kLeastAllowed;
}

}  // namespace

ms_mpi mpi_table(MPI_Comm comm) {
  int level = MPI_THREAD_SINGLE;
  check_mpi(PMPI_Query_thread(&level));
  return {.isend = adapted<PMPI_Isend>,
          .issend = adapted<PMPI_Issend>,
          .irecv = adapted<PMPI_Irecv>,
          .improbe = adapted<PMPI_Improbe>,
          .imrecv = adapted<PMPI_Imrecv>,
          .get_count = adapted<PMPI_Get_count>,
          .test = adapted<PMPI_Test>,
          .cancel = adapted<PMPI_Cancel>,
          .ibarrier = adapted<PMPI_Ibarrier>,
          .iallreduce = adapted<PMPI_Iallreduce>,
          .allgather = adapted<PMPI_Allgather>,
          .error_string = PMPI_Error_string,
          .comm = to_word(comm),
          .byte = to_word(MPI_BYTE),
          .int64 = to_word(MPI_INT64_T),
          .max = to_word(MPI_MAX),
          .any_source = MPI_ANY_SOURCE,
          .any_tag = MPI_ANY_TAG,
          .tag_limit = tag_limit(),
          .thread_multiple = level == MPI_THREAD_MULTIPLE ? 1 : 0};
}

}  // namespace ms::c
