// Each process keeps all its shared memory in one nameless file, which neighbours open through
// /proc. The kernel reclaims it with the last process that holds it, however the job ends, and
// only the job's user can reach it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "mpistream_core.h"

namespace ms {

// A part of a shared file. Offsets are never used twice, so a late write harms nobody.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// It belongs to the process that made it: a forked child's copy of the object unmaps nothing.
class Mapping {
 public:
  Mapping() = default;
  Mapping(std::span<std::byte> pages, std::byte* data);
  // Zeroed memory that is not shared. Empty if there is none to be had.
  static Mapping of_private_memory(std::size_t bytes) noexcept;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::span<std::byte> pages() const { return pages_; }

  // Best effort: shared memory gets no huge pages by default, where NumPy's arrays do.
  void prefer_huge_pages() const;

 private:
  std::span<std::byte> pages_;
  std::byte* data_ = nullptr;
  unsigned generation_ = 0;  // of its process
};

class SharedFile {
 public:
  SharedFile(int descriptor, ms_memory_name name);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  static const std::shared_ptr<SharedFile>& own();
  static std::shared_ptr<SharedFile> open(const ms_memory_name& name);

  // Around a fork. The child closes every file, so it can neither change one nor keep it in memory.
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();
  // Whether own() is a parent's, and so closed.
  static bool is_own_inherited();

  [[nodiscard]] const ms_memory_name& name() const { return name_; }
  static bool owner_is_alive(const ms_memory_name& name);
  [[nodiscard]] bool owner_is_alive() const { return owner_is_alive(name_); }

  // Takes no memory yet. Only for the process's own file.
  Extent reserve(std::size_t bytes);
  // Takes the memory now, so that a shortage is an error here and not a SIGBUS later.
  void commit(Extent extent) const;
  // Gives the memory back; it then reads as zeros.
  void release(Extent extent) const noexcept;

  [[nodiscard]] bool contains(Extent extent) const;
  [[nodiscard]] std::uint64_t committed_bytes() const;

  // A forked child does not get the mapping.
  [[nodiscard]] Mapping map(Extent extent) const;
  // Replaces `pages` by a view of the extent, whose writes stay in this process.
  [[nodiscard]] bool map_privately(Extent extent, std::byte* pages) const noexcept;

  // A marked extent tells other processes that something exists, until it is released.
  void mark(Extent extent) const;
  [[nodiscard]] bool is_marked(Extent extent) const;

 private:
  int descriptor_;
  ms_memory_name name_;
  std::mutex size_mutex_;
  std::uint64_t size_ = 0;
};

}  // namespace ms
