// Maps one kind of handle to its objects, for any thread. MPI's callbacks take the table's lock
// while MPI holds its own, so nothing that calls MPI, not even a destructor, may run under it.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/lifetime.hpp"

namespace ms::c {

template <class Handle, class Object>
class Table {
 public:
  using Pointer = std::shared_ptr<Object>;

  static Table& get() { return immortal<Table>(); }

  void put(Handle handle, Pointer object) {
    const std::scoped_lock lock(mutex_);
    ++version_;
    objects_[handle].swap(object);
  }

  Pointer take(Handle handle) {
    const std::scoped_lock lock(mutex_);
    ++version_;
    auto entry = objects_.extract(handle);
    return entry ? std::move(entry.mapped()) : nullptr;
  }

  // The version changes with the contents. A thread may cache its look-ups until it does.
  [[nodiscard]] std::uint64_t version() const { return version_; }

  // Calls `visit(index, object)` for each of the handles that is in the table.
  template <class Visit>
  void visit(std::span<const Handle> handles, Visit visit) {
    const std::scoped_lock lock(mutex_);
    for (std::size_t index = 0; index < handles.size(); ++index) {
      const auto entry = objects_.find(handles[index]);
      if (entry != objects_.end()) visit(index, entry->second);
    }
  }

  Pointer find(Handle handle) {
    Pointer found;
    visit({&handle, 1}, [&](std::size_t, const Pointer& object) { found = object; });
    return found;
  }

  std::vector<Pointer> all() {
    const std::scoped_lock lock(mutex_);
    std::vector<Pointer> objects;
    objects.reserve(objects_.size());
    for (const auto& entry : objects_) objects.push_back(entry.second);
    return objects;
  }

 private:
  std::atomic<std::uint64_t> version_{1};
  std::mutex mutex_;
  std::unordered_map<Handle, Pointer> objects_;
};

// One thread's cache of its recent look-ups in a table. A hit takes no lock.
template <class Handle, class Object, std::size_t kSlots>
class Recent {
 public:
  Object* find(Handle handle) {
    constexpr std::uint64_t kScatter = 0x9E3779B97F4A7C15;  // handles may be aligned addresses
    Entry& entry = entries_[(std::hash<Handle>{}(handle)*kScatter >> 32) % kSlots];
    const std::uint64_t version = table_.version();
    if (entry.handle != handle || entry.version != version) [[unlikely]] {
      entry = {handle, version, table_.find(handle).get()};
    }
    return entry.object;
  }

 private:
  struct Entry {
    Handle handle;
    std::uint64_t version;
    Object* object;
  };

  Table<Handle, Object>& table_ = Table<Handle, Object>::get();
  std::array<Entry, kSlots> entries_{};
};

}  // namespace ms::c
