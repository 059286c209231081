#include "footprint.hpp"

namespace ms::c {

void Footprint::add(const Layout& layout) {
  if (layout.bytes == 0) return empty_buffers_.push_back(pointer_to(layout.pieces[0].address));
  for (const Piece& piece : layout.pieces) {
    if (!piece.rows) {
      add(piece.address, piece.run);
      continue;
    }
    leased_.insert(piece.rows);
    for (const std::int64_t row : *piece.rows) add(piece.address + row, piece.run);
  }
}

// One run may cross from an allocation into the next, if they happen to be neighbours.
void Footprint::add(std::int64_t address, std::int64_t bytes) {
  constexpr std::int64_t kPage = 4096;
  pages_.try_emplace(address / kPage, pointer_to(address));
  for (auto& allocation : allocations_in(pointer_to(address), bytes)) {
    leased_.insert(std::move(allocation));
  }
}

std::vector<const void*> Footprint::addresses() const {
  if (!has_data()) return empty_buffers_;
  std::vector<const void*> addresses;
  addresses.reserve(pages_.size());
  for (const auto& [page, address] : pages_) addresses.push_back(address);
  return addresses;
}

bool is_read_only(const Layout& layout) {
  return layout.bytes > 0 && is_read_only(pointer_to(layout.pieces[0].address));
}

}  // namespace ms::c
