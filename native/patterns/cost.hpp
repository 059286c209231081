// The cost model: the time of one rank's round on a machine. The choice of a collective's or an
// all-to-all's algorithm, and `mpistream model`, all price their rounds here. Each operation rounds
// in the same way on every CPU, so ranks that choose by these times choose alike.
#pragma once

#include <algorithm>

#include "mpistream_alltoall.h"

namespace ms {

// The links within the node and those between nodes work at once, and then the data is combined.
inline double round_seconds(const ms_machine& machine, const ms_load& load) {
  const auto link = [&](double messages, double latency, double wire) {
    return messages > 0 ? latency + (messages - 1) * machine.message_gap + wire : 0;
  };
  const double intra = link(load.intra_messages, machine.intra_latency,
                            std::max(load.intra_bytes / machine.intra_bandwidth,
                                     load.longest_intra / machine.pair_bandwidth));
  const double inter =
      link(load.inter_messages, machine.handshake + machine.inter_latency,
           load.inter_bytes * (std::max(load.nic_sharers, 1.0) / machine.inter_bandwidth));
  return std::max(intra, inter) +
         (load.copied_bytes / machine.copy_rate + load.reduced_bytes / machine.reduce_rate);
}

}  // namespace ms
