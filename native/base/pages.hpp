// Host memory that shares no page with anything else, so that a GPU or a NIC can map it.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>

namespace ms {

inline std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

inline std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

class Pages {
 public:
  Pages() = default;
  explicit Pages(std::size_t bytes)  // The memory is not zeroed.
      : bytes_(round_up(bytes, page_size())),
        memory_(static_cast<std::byte*>(std::aligned_alloc(page_size(), bytes_))) {
    if (!memory_) throw std::bad_alloc();
  }

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::span<std::byte> span() const { return {data(), bytes_}; }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  std::size_t bytes_ = 0;
  std::unique_ptr<std::byte, Free> memory_;
};

// Holds a struct of flags, zeroed, on a page of its own.
template <class Flags>
class FlagPage {
 public:
  FlagPage() : flags_(new (page_.data()) Flags{}) {}

  Flags* operator->() const { return flags_; }
  Flags& operator*() const { return *flags_; }
  [[nodiscard]] std::span<std::byte> span() const { return page_.span(); }

 private:
  Pages page_{sizeof(Flags)};
  Flags* flags_;
};

}  // namespace ms
