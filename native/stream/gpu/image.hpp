#pragma once

#include <list>
#include <memory>

#include "base/pages.hpp"
#include "gpu/memory.hpp"
#include "stream/gpu/tables.hpp"
#include "stream/stream.hpp"

namespace ms::gpu {

// A program as the kernel's tables. All that it needs is allocated and mapped when it is made, at
// match; it then travels to the device in the stream that first starts it.
class Image final : public Executable {
 public:
  explicit Image(Program program);

  [[nodiscard]] std::uint64_t finishes() const override;

  [[nodiscard]] ms_device::Request* on_device() const {
    return reinterpret_cast<ms_device::Request*>(device_.get());
  }
  // How many blocks it can keep busy.
  [[nodiscard]] std::uint64_t blocks() const { return blocks_; }

  // Does nothing after the first time. Never in a capture, or each replay would reset it.
  void upload(Handle stream);

 private:
  template <class T>
  T* append(const std::vector<T>& items);
  [[nodiscard]] std::ptrdiff_t shift_of(const void* address) const;
  [[nodiscard]] ms_device::Flag flag(const std::uint64_t* word, std::size_t slot_stride) const;
  ms_device::Move lower(const Copy::Move& move, const Lane& lane, std::uint64_t offset);
  ms_device::Lane lower(const Lane& lane);

  Pages tables_;
  std::size_t used_ = 0;
  std::shared_ptr<std::byte> device_;
  FlagPage<ms_device::u64> finishes_;
  std::list<Pin> pins_;  // after the pages, so that they go first
  std::uint64_t blocks_ = 0;
  bool is_uploaded_ = false;
};

// Null for a program with no lanes, which has nothing to do.
inline Image* image_of(const Command& command) { return dynamic_cast<Image*>(command.executable); }

}  // namespace ms::gpu
