// Lets a step that finds bad data fail its queue, on the host or on a GPU. The step stores -2^62
// in a word, which shuts the gate that ends its lane. Nothing after the step runs, and the
// diagnosis of the stalled wait reports the alarm.
#pragma once

#include "base/pages.hpp"
#include "transport/lane.hpp"

namespace ms {

class Alarm {
 public:
  [[nodiscard]] std::uint64_t* word() const { return &*word_; }
  [[nodiscard]] HostMemory memory() const { return {word_.span()}; }
  [[nodiscard]] bool is_raised() const { return __atomic_load_n(word(), __ATOMIC_RELAXED) != 0; }

  // The lag keeps it open while the word is zero, for any number of starts.
  [[nodiscard]] Gate gate() const { return {.flag = word(), .lag = std::int64_t{1} << 62}; }

 private:
  FlagPage<std::uint64_t> word_;
};

}  // namespace ms
