#pragma once

#include "rig.hpp"

// Rank 0's send or rank 1's receive, matched.
struct OneWay {
  OneWay(const Rank& rank, std::int64_t count, Memory memory = Memory::kPrivate, int tag = 0)
      : sends(rank.number == 0),
        array(count, memory),
        end(rank.message(sends ? MS_STEP_SEND : MS_STEP_RECV, array, rank.next(), tag)) {
    rank.match({end.get()});
  }

  // Enqueues one message, with kernels that write it and check it.
  void pass(Queue& queue, std::uint32_t stamp) const {
    if (sends) queue.kernel([array = array, stamp] { array.fill(stamp); });
    queue.start({end.get()});
    queue.wait();
    if (!sends) queue.kernel([array = array, stamp] { CHECK(array.holds(stamp)); });
  }

  bool sends;
  Array array;
  Request end;
};
