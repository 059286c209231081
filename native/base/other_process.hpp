// Reading another process's private memory, which the kernel may forbid.
#pragma once

#include <sys/uio.h>

#include <cerrno>
#include <cstddef>

namespace ms {

inline bool read_from_process(pid_t process, std::byte* to, const std::byte* from,
                              std::size_t bytes) {
  const iovec ours{to, bytes};
  const iovec theirs{const_cast<std::byte*>(from), bytes};
  return process_vm_readv(process, &ours, 1, &theirs, 1, 0) == static_cast<ssize_t>(bytes);
}

// The permission is checked before the address.
inline bool may_read_process(pid_t process) {
  std::byte byte{};
  return process > 0 && !read_from_process(process, &byte, nullptr, 1) && errno == EFAULT;
}

}  // namespace ms
