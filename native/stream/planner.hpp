// Lets native code plan part of each start, from counts that the stream has just made. Such a
// program has a fork, which is a round that the stream does not run. It asks the planner instead.
#pragma once

#include <exception>

#include "stream/program.hpp"

namespace ms {

struct Detour {
  Rounds rounds;           // may be empty
  std::size_t resume = 0;  // the program's round that comes next; the fork itself, to ask again
};

class Planner {
 public:
  [[nodiscard]] virtual std::size_t fork() const = 0;
  // Bounds both the lanes and the moves of a detour's round. It is 0 if detours have no rounds.
  [[nodiscard]] virtual std::size_t widest_round() const = 0;
  // Whether a start is coming whose plan is worth polling for without a pause.
  [[nodiscard]] virtual bool is_urgent() const = 0;

  // One thread at a time calls these. After give_up(), the stream must stall: the request's
  // diagnostics then report the error.
  virtual Detour plan() = 0;
  virtual void give_up(const std::exception& error) noexcept = 0;

 protected:
  ~Planner() = default;
};

}  // namespace ms
