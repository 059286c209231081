#include "mpi_table.hpp"

#include "errors.hpp"

namespace ms::c {
namespace {

// MPICH's handles are ints and Open MPI's are pointers. Only a C cast takes both.
template <class Handle>
ms_mpi_handle to_word(Handle handle) {
  return (ms_mpi_handle)handle;
}

template <class Handle>
Handle from_word(ms_mpi_handle word) {
  return (Handle)word;
}

// Lends a word to MPI as a handle, for the length of one call.
template <class Handle>
class Lent : NonCopyable {
 public:
  explicit Lent(ms_mpi_handle* word) : word_(word), handle_(from_word<Handle>(*word)) {}
  ~Lent() { *word_ = to_word(handle_); }

  operator Handle*() { return &handle_; }

 private:
  ms_mpi_handle* word_;
  Handle handle_;
};

template <auto Post, class Data>
int post(Data* data, int count, ms_mpi_handle type, int peer, int tag, ms_mpi_handle comm,
         ms_mpi_handle* request) {
  return Post(data, count, from_word<MPI_Datatype>(type), peer, tag, from_word<MPI_Comm>(comm),
              Lent<MPI_Request>(request));
}

int improbe(int source, int tag, ms_mpi_handle comm, int* is_found, ms_mpi_handle* message,
            void* status) {
  return PMPI_Improbe(source, tag, from_word<MPI_Comm>(comm), is_found, Lent<MPI_Message>(message),
                      static_cast<MPI_Status*>(status));
}

int imrecv(void* data, int count, ms_mpi_handle type, ms_mpi_handle* message,
           ms_mpi_handle* request) {
  return PMPI_Imrecv(data, count, from_word<MPI_Datatype>(type), Lent<MPI_Message>(message),
                     Lent<MPI_Request>(request));
}

int get_count(const void* status, ms_mpi_handle type, int* count) {
  return PMPI_Get_count(static_cast<const MPI_Status*>(status), from_word<MPI_Datatype>(type),
                        count);
}

int test(ms_mpi_handle* request, int* is_done, void* status) {
  return PMPI_Test(Lent<MPI_Request>(request), is_done, static_cast<MPI_Status*>(status));
}

int cancel(ms_mpi_handle* request) { return PMPI_Cancel(Lent<MPI_Request>(request)); }

int ibarrier(ms_mpi_handle comm, ms_mpi_handle* request) {
  return PMPI_Ibarrier(from_word<MPI_Comm>(comm), Lent<MPI_Request>(request));
}

int iallreduce(const void* own, void* result, int count, ms_mpi_handle type, ms_mpi_handle op,
               ms_mpi_handle comm, ms_mpi_handle* request) {
  return PMPI_Iallreduce(own, result, count, from_word<MPI_Datatype>(type), from_word<MPI_Op>(op),
                         from_word<MPI_Comm>(comm), Lent<MPI_Request>(request));
}

int allgather(const void* own, int own_count, ms_mpi_handle own_type, void* all, int count,
              ms_mpi_handle type, ms_mpi_handle comm) {
  return PMPI_Allgather(own, own_count, from_word<MPI_Datatype>(own_type), all, count,
                        from_word<MPI_Datatype>(type), from_word<MPI_Comm>(comm));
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
  return {.isend = post<PMPI_Isend>,
          .issend = post<PMPI_Issend>,
          .irecv = post<PMPI_Irecv>,
          .improbe = improbe,
          .imrecv = imrecv,
          .get_count = get_count,
          .test = test,
          .cancel = cancel,
          .ibarrier = ibarrier,
          .iallreduce = iallreduce,
          .allgather = allgather,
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
