// Guards a rank's process: reports an exit() without MPI_Finalize, and refuses forked children.
#pragma once

#include "base/clock.hpp"

namespace ms::rank_process {

// The process counts as a rank between these two calls, which bracket its use of MPI.
void begin(int rank, int size);
void end();

inline bool is_child = false;  // written only just after a fork, when there is one thread

[[noreturn]] void throw_in_child();

inline void refuse_in_child() {
  if (is_child) [[unlikely]] {
    throw_in_child();
  }
}

void exit_after(Duration delay, int status);
void call_off_exit();

}  // namespace ms::rank_process
