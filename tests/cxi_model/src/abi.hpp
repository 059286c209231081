// Layouts and constants of the CXI extensions (fi_cxi_ext.h), which distributions do not install.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>

namespace cxi_model {

inline constexpr uint64_t kSuccessMax = (1ULL << 48) - 1;
inline constexpr uint64_t kErrorMax = (1ULL << 7) - 1;
inline constexpr uint64_t kWriteBackFlag = 1ULL << 62;  // FI_CXI_CNTR_WB

// fi_control commands on a domain; each takes a pointer to bool.
inline constexpr int kSetKeyCache = -(0xccc << 16) + 7;  // FI_OPT_CXI_SET_PROV_KEY_CACHE
inline constexpr int kGetKeyCache = kSetKeyCache + 1;

// Byte offsets in a counter's doorbell page.
inline constexpr size_t kBellAdd = 0, kBellAddError = 64, kBellReset = 128, kBellResetError = 192;

struct DomainExtension {
  int (*unmodelled_before[4])();
  int (*get_dwq_depth)(fid*, size_t*);
  int (*unmodelled_after[2])();
};

struct CounterExtension {
  int (*set_wb_buffer)(fid*, void*, size_t);
  int (*get_mmio_addr)(fid*, void**, size_t*);
};

}  // namespace cxi_model
