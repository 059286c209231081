#include "base/snapshot.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/pages.hpp"

namespace ms {
namespace {

bool is_all_zeros(const std::byte* page, std::size_t bytes) {
  return page[0] == std::byte{0} && std::memcmp(page, page + 1, bytes - 1) == 0;
}

}  // namespace

void Snapshot::take(Sources sources) {
  std::size_t total = 0;
  for (const auto source : sources) total += source.size();
  sources_ = std::move(sources);
  const bool is_fresh = total != bytes();
  if (is_fresh) {
    copy_ = {};
    copy_ = Mapping::of_private_memory(total);
  }
  std::byte* to = copy_.data();
  if (to == nullptr) return;
  if (is_fresh) madvise(to, total, MADV_HUGEPAGE);  // most of the time goes on page faults
  const std::size_t page = page_size();
  for (const auto source : sources_) {
    for (std::size_t offset = 0; offset < source.size(); offset += page, to += page) {
      const std::byte* from = &source[offset];
      const bool is_same = is_fresh ? is_all_zeros(from, page) : std::memcmp(to, from, page) == 0;
      if (!is_same) std::memcpy(to, from, page);
    }
  }
}

bool Snapshot::install() {
  std::byte* from = copy_.data();
  return std::ranges::all_of(sources_, [&](std::span<std::byte> source) {
    if (from == nullptr) return false;
    const void* moved =
        mremap(from, source.size(), source.size(), MREMAP_MAYMOVE | MREMAP_FIXED, source.data());
    from += source.size();
    return moved != MAP_FAILED;
  });
}

}  // namespace ms
