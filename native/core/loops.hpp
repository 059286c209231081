// A queue's loops (base/loop.hpp). Their starts are booked once they have ended.
//
// A rank whose flag ends a loop tells its peers, off the stream's path. A peer that has gone on
// can then say why it is stuck. The enqueue lock guards all of this.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "core/graph.hpp"

namespace ms {

class Loops {
 public:
  void add(std::shared_ptr<Loop> loop, const Graph& graph, std::uint64_t times);

  // Books the loops that have ended. A failed stream's loop was not ended by its flag.
  void settle(bool has_failed);

  // Returns an error if a peer has stopped a recent loop in which this rank went on.
  std::optional<Error> find_disagreement();

  // Adds what is known of the flags to the error of a wait that was stuck.
  Error explain(const Error& failure);

 private:
  struct Use {
    RequestPtr request;
    std::uint64_t per_replay;
    std::uint64_t number;
    std::uint64_t before;
    std::vector<const Link*> witnesses;  // the links on which to compare with the peers

    [[nodiscard]] Stop after(std::uint64_t replays) const {
      return {number, before, replays * per_replay, replays};
    }
  };

  struct Entry {
    std::shared_ptr<Loop> loop;
    std::uint64_t times;
    std::vector<Use> uses;
  };

  static void choose_witnesses(std::vector<Use>& uses);
  static void count_earlier_loops(Entry& entry);
  static std::optional<Error> compare(const Entry& entry, bool should_poll);

  std::deque<Entry> unfinished_;
  std::deque<Entry> recent_;
  bool was_cut_short_ = false;  // the stream has failed in a loop
};

}  // namespace ms
