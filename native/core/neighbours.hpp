// Detects the death of a rank on this machine, whichever transport reaches it. It is thread-safe.
#pragma once

#include <map>
#include <mutex>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/shared_file.hpp"

namespace ms {

class Neighbours {
 public:
  void add(int rank, const ms_memory_name& name) {
    const std::scoped_lock lock(mutex_);
    known_[rank] = {name, {}};
  }

  // Both checks throw if a rank has died. They limit their own rate, so a tight loop may call them.
  void check(int rank) {
    const std::scoped_lock lock(mutex_);
    if (const auto entry = known_.find(rank); entry != known_.end()) check(rank, entry->second);
  }

  void check_all() {
    const std::scoped_lock lock(mutex_);
    for (auto& [rank, neighbour] : known_) check(rank, neighbour);
  }

 private:
  struct Neighbour {
    ms_memory_name name;
    Time last_seen;
  };

  static void check(int rank, Neighbour& neighbour) {
    const Time now = Clock::now();
    if (now - neighbour.last_seen < 100ms) return;
    if (!SharedFile::owner_is_alive(neighbour.name))
      throw Error(MS_ERR_PEER, "rank ", rank, " has died");
    neighbour.last_seen = now;
  }

  std::mutex mutex_;
  std::map<int, Neighbour> known_;
};

}  // namespace ms
