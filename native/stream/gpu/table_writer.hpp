// Lays rounds out as the kernel's tables, in host memory that will be copied to the device.
#pragma once

#include <map>

#include "gpu/memory.hpp"
#include "stream/gpu/tables.hpp"
#include "stream/gpu/word_table.hpp"
#include "stream/program.hpp"

namespace ms::gpu {

// The host pages that a program has mapped for its GPU, by their first address.
using Pins = std::map<const std::byte*, Pin>;

class TableWriter {
 public:
  static std::size_t bytes_for(const Rounds& rounds);
  // Returns how many thread blocks a copy of this size can keep busy.
  static std::uint64_t blocks_for(std::size_t bytes);

  TableWriter(const Pins& pins, std::byte* on_host, std::byte* on_device)
      : pins_(pins), on_host_(on_host), on_device_(on_device) {}

  ms_device::RoundTables write(const Rounds& rounds, const WordTable& words);

  // Returns how many thread blocks the written rounds can keep busy.
  [[nodiscard]] std::uint64_t blocks() const { return blocks_; }

  // Returns the distance from a host address to its mapping on the device, or 0 for device memory.
  [[nodiscard]] std::ptrdiff_t shift_of(const void* address) const;

 private:
  template <class T>
  T* append(const std::vector<T>& items);
  [[nodiscard]] ms_device::u64* mapped(const std::uint64_t* word) const;
  [[nodiscard]] ms_device::Flag lower(const Signal& signal) const;
  [[nodiscard]] ms_device::Flag lower(const Gate& gate) const;
  ms_device::Move lower(const Copy::Move& move, const Lane& lane);
  ms_device::Lane lower(const Lane& lane, const WordTable::Span& words);
  static void cut_into_chunks(ms_device::Lane& lane, const ms_device::Move& largest);

  const Pins& pins_;
  std::byte* on_host_;
  std::byte* on_device_;
  std::size_t used_ = 0;
  std::vector<ms_device::Move> moves_;
  std::uint64_t blocks_ = 0;
};

}  // namespace ms::gpu
