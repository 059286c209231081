// Settings, rule violations and small helpers that every part of the model uses.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#define CXI_MODEL_EXPORT extern "C" __attribute__((visibility("default")))

namespace cxi_model {

inline constexpr int kMaxNics = 8;

// Reports something that is undefined or fatal on the real provider. Safe in a signal handler.
[[noreturn]] void violation(const char* rule, const char* source);

// Reports a wrong setting or a failure of the model itself.
[[noreturn]] void give_up(const std::string& why);

// The environment is read at each use, so one process can try several settings.
uint64_t setting(const char* name, uint64_t fallback);
bool switch_setting(const char* name, bool fallback);
std::vector<std::string> list_setting(const char* name);

int nic_count();
uint64_t largest_write();
size_t limit_tx_size(size_t wanted);

inline long not_modelled() { return -FI_ENOSYS; }

// A libfabric function table in which every entry gives -FI_ENOSYS, whichever entries the
// installed headers declare.
template <class Table>
Table refusing_table() {
  Table table;
  table.size = sizeof table;
  auto* entry = &not_modelled;
  for (size_t at = sizeof table.size; at < sizeof table; at += sizeof entry) {
    std::memcpy(reinterpret_cast<char*>(&table) + at, &entry, sizeof entry);
  }
  return table;
}

// Such a table with some entries filled in. There is one for each call site.
template <class Table, class Fill>
Table* table_of(Fill fill) {
  static Table table = [&] {
    auto made = refusing_table<Table>();
    fill(made);
    return made;
  }();
  return &table;
}

}  // namespace cxi_model
