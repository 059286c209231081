#pragma once

#include <mpi.h>

#include <array>
#include <string_view>
#include <vector>

namespace ms::c {

// Which ranks of the node share this one's NIC. Each chooses its own at its first match, once it
// has its GPU, and that is no collective call. So each tells the others when it has chosen.
class NicSharers {
 public:
  // `others` are the node's other ranks. A rank that will use no NIC names none.
  NicSharers(MPI_Comm comm, const std::vector<int>& others, std::string_view nic);
  NicSharers(const NicSharers&) = delete;
  NicSharers& operator=(const NicSharers&) = delete;

  // Whether all have been heard, and told.
  bool test();
  // This rank too, and any that has not been heard.
  [[nodiscard]] int count() const;

 private:
  using Name = std::array<char, 64>;

  Name own_{};
  std::vector<Name> names_;
  std::vector<MPI_Request> receives_;
  std::vector<MPI_Request> sends_;
};

}  // namespace ms::c
