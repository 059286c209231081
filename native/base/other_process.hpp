// Reads another process's private memory with process_vm_readv, which the kernel may forbid.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <vector>

#include "base/clock.hpp"

namespace ms {

inline bool read_from_process(pid_t process, std::byte* to, const std::byte* from,
                              std::size_t bytes) {
  const iovec ours{to, bytes};
  const iovec theirs{const_cast<std::byte*>(from), bytes};
  return process_vm_readv(process, &ours, 1, &theirs, 1, 0) == static_cast<ssize_t>(bytes);
}

// The kernel checks the permission before the address, so EFAULT means that reading is allowed.
inline bool may_read_process(pid_t process) {
  std::byte byte{};
  return process > 0 && !read_from_process(process, &byte, nullptr, 1) && errno == EFAULT;
}

// Returns how many times longer process_vm_readv takes than memcpy, within this process.
inline double time_kernel_copy() {
  constexpr std::size_t kBytes = std::size_t{256} << 10;
  constexpr int kTries = 5;
  std::vector<std::byte> from(kBytes), to(kBytes);
  Duration plain = Duration::max(), kernel = Duration::max();
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Time began = Clock::now();
    std::memcpy(to.data(), from.data(), kBytes);
    const Time between = Clock::now();
    if (!read_from_process(getpid(), from.data(), to.data(), kBytes)) continue;
    kernel = std::min(kernel, Clock::now() - between);
    plain = std::min(plain, between - began);
  }
  return to_seconds(kernel) / to_seconds(plain);
}

inline std::atomic<double> kernel_copy_cost{0};  // zero until it has been timed

// The kernel first pins each page, which on some machines takes far longer than copying it twice.
inline bool kernel_copy_pays() {
  constexpr double kBreakEven = 4;
  if (kernel_copy_cost == 0) kernel_copy_cost = time_kernel_copy();
  return kernel_copy_cost < kBreakEven;
}

}  // namespace ms
