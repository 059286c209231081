// Each process keeps all its shared memory in one memfd, which the node's other ranks open through
// /proc. Only the job's user can reach it, and the kernel reclaims it with the last process that
// holds it, however the job ends. Any thread may call a SharedFile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/lifetime.hpp"
#include "mpistream_core.h"

namespace ms {

// A part of a shared file. Offsets are never used twice, so a late write harms nobody.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// A word in a shared file, which holds `id` for as long as something is open.
struct Presence {
  std::uint64_t offset = 0;
  std::uint64_t id = 0;
};

// Owns mapped pages. Only the process that made it unmaps them; a forked child's copy does not.
class Mapping {
 public:
  Mapping() = default;
  Mapping(std::span<std::byte> pages, std::byte* data);
  // Maps zeroed private memory. The result is empty if that fails.
  static Mapping of_private_memory(std::size_t bytes) noexcept;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::span<std::byte> pages() const { return pages_; }

  // Asks for huge pages, which NumPy's arrays get by default and shared memory does not. May fail.
  void prefer_huge_pages() const;

 private:
  std::span<std::byte> pages_;
  std::byte* data_ = nullptr;
  unsigned generation_ = 0;  // how many forks deep the process that made it is
};

class SharedFile : NonCopyable {
 public:
  SharedFile(int descriptor, ms_memory_name name);
  ~SharedFile();

  static const std::shared_ptr<SharedFile>& own();
  static std::shared_ptr<SharedFile> open(const ms_memory_name& name);

  // Fork handlers. The child closes every file, so it can neither change one nor keep it in memory.
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();
  static bool is_own_inherited();  // True in a forked child, whose own() is closed.

  [[nodiscard]] const ms_memory_name& name() const { return name_; }
  static bool owner_is_alive(const ms_memory_name& name);
  [[nodiscard]] bool owner_is_alive() const { return owner_is_alive(name_); }

  // Reserves offsets, but takes no memory yet. Call it only on the process's own file.
  Extent reserve(std::size_t bytes);
  // Takes the memory now, so that a shortage is an error here and not a SIGBUS later.
  void commit(Extent extent) const;
  void release(Extent extent) const noexcept;  // Frees the memory, which then reads as zeros.

  [[nodiscard]] bool contains(Extent extent) const;
  [[nodiscard]] std::uint64_t committed_bytes() const;

  [[nodiscard]] Mapping map(Extent extent) const;  // A forked child does not inherit the mapping.
  // Replaces `pages` with a copy-on-write view of the extent.
  [[nodiscard]] bool map_privately(Extent extent, std::byte* pages) const noexcept;

  // A mark is a flag in an extent's first byte that other processes can test. release() clears it.
  void mark(Extent extent) const;
  [[nodiscard]] bool is_marked(Extent extent) const;

  // The first two are only for the process's own file. Words are used again, but ids are not.
  Presence appear();
  void vanish(Presence presence) noexcept;
  [[nodiscard]] bool shows(Presence presence) const;

 private:
  int descriptor_;
  ms_memory_name name_;
  std::mutex size_mutex_;
  std::uint64_t size_ = 0;
  std::mutex words_mutex_;
  std::vector<std::uint64_t> free_words_;  // has room for all the words, so vanish() cannot fail
  std::uint64_t words_ = 0;
  std::uint64_t last_id_ = 0;
};

}  // namespace ms
