#include "nic_sharers.hpp"

#include <algorithm>

#include "errors.hpp"

namespace ms::c {

NicSharers::NicSharers(MPI_Comm comm, const std::vector<int>& others, std::string_view nic)
    : names_(others.size()), receives_(others.size()), sends_(others.size()) {
  std::ranges::copy(nic.substr(0, own_.size()), own_.begin());
  for (std::size_t index = 0; index < others.size(); ++index) {
    check_mpi(PMPI_Irecv(names_[index].data(), sizeof(Name), MPI_CHAR, others[index],
                         MS_BINDINGS_TAG, comm, &receives_[index]));
    check_mpi(PMPI_Isend(own_.data(), sizeof(Name), MPI_CHAR, others[index], MS_BINDINGS_TAG, comm,
                         &sends_[index]));
  }
}

bool NicSharers::test() {
  bool are_done = true;
  for (auto* requests : {&receives_, &sends_}) {
    for (MPI_Request& request : *requests) {
      int is_done = 1;
      if (request != MPI_REQUEST_NULL) check_mpi(PMPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
      are_done &= is_done != 0;
    }
  }
  return are_done;
}

int NicSharers::count() const {
  int count = 1;
  for (std::size_t index = 0; index < names_.size(); ++index) {
    if (receives_[index] != MPI_REQUEST_NULL || names_[index] == own_) ++count;
  }
  return count;
}

}  // namespace ms::c
