// Finds what memory a request's layouts lie in. With addresses in its datatype, one message may
// reach into any number of arrays.
#pragma once

#include <map>
#include <set>

#include "layout.hpp"
#include "memory.hpp"

namespace ms::c {

class Footprint {
 public:
  void add(const Layout& layout);

  [[nodiscard]] bool has_data() const { return !pages_.empty(); }
  // Returns an address in each page where a row or a piece begins, or else the empty buffers.
  [[nodiscard]] std::vector<const void*> addresses() const;
  // Returns the lists of rows, and the memory from MPIX_Alloc_direct.
  [[nodiscard]] Leased leased() const { return {leased_.begin(), leased_.end()}; }

 private:
  void add(std::int64_t address, std::int64_t bytes);

  std::map<std::int64_t, const void*> pages_;
  std::vector<const void*> empty_buffers_;
  std::set<std::shared_ptr<const void>> leased_;
};

// Looks only at the first byte, since a layout with gaps is staged before a NIC sees it.
bool is_read_only(const Layout& layout);

}  // namespace ms::c
