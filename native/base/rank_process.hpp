// The process as a rank of a job: what its exit() means, and what its forked children may not do.
#pragma once

#include "base/clock.hpp"

namespace ms::rank_process {

// MPI runs between these two.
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
