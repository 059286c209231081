// FAST (arXiv 2505.09764), cut into steps and pipelined. Round t
//
//   balances step t:        origin's input -> the sending rank's staging
//   transfers step t - 1:   along the rails of one permutation of the nodes
//   redistributes t - 2:    the receiving rank's staging -> destination's output
//
// and moves a share of the traffic that stays in the node. Bytes that start or end on their own
// rail skip that staging. Scratch is two slots for sending and two for receiving, used in turn.
#include <array>

#include "algorithms.hpp"
#include "tile.hpp"

namespace ms::alltoall {
namespace {

constexpr Bytes kAlignment = 256;       // cuts keep the alignment of the user's rows
constexpr Bytes kSmallestStage = 4096;  // a smaller message takes no less time on any network
constexpr Bytes kRoundingShare = 64;    // rounding adds at most 1/64 to a long schedule
constexpr Bytes kLocalGrain = 64 << 10;

// A round's messages, to which three steps contribute. Both ends list the parts in the same order.
struct Round {
  std::vector<std::vector<Span>> to, from;  // by place in this node
  std::vector<Span> to_network, from_network;
  int receiver = 0, sender = 0;
};

class Pipeline {
 public:
  Pipeline(const Traffic& traffic, const FastDecomposition& decomposition, int rank,
           StepWriter& writer)
      : traffic_(traffic),
        nodes_(traffic.nodes),
        bound_(decomposition),
        writer_(writer),
        rank_(rank),
        node_(nodes_.of(rank)),
        place_(nodes_.place(rank)),
        neighbours_(nodes_.members(node_)),
        offsets_(traffic, rank) {
    for (Round& round : rounds_) {
      round.to.resize(neighbours_.size());
      round.from.resize(neighbours_.size());
    }
    for (int other = 0; other < nodes_.count(); ++other) {
      outgoing_.push_back(balance(traffic, node_, other, decomposition.loads[node_][other]));
      incoming_.push_back(balance(traffic, other, node_, decomposition.loads[other][node_]));
    }
    for (const Bytes bytes : decomposition.stages.bytes) total_ += bytes;
  }

  void write() {
    std::span<const std::int32_t> peers = bound_.stages.peers;
    for (Bytes left : bound_.stages.bytes) {
      const int to = peers[node_];
      const auto from = static_cast<int>(std::ranges::find(peers, node_) - peers.begin());
      peers = peers.subspan(nodes_.count());
      const Bytes even = round_up(divide_up(left, bound_.steps_of(left)), kAlignment);
      while (left > 0) {
        const Bytes bytes = std::min({left, even, bound_.step_bytes});
        add_outgoing(to, bytes);
        add_incoming(from, bytes);
        write_round(bytes);
        left -= bytes;
      }
    }
    write_round(0);
    write_round(0);
  }

 private:
  Round& round(int ahead) { return rounds_[(step_ + ahead) % rounds_.size()]; }

  // Returns the offset of this step's scratch slot. Pair 0 is for sends, and pair 1 for receives.
  [[nodiscard]] Bytes slot(Bytes pair) const { return (2 * pair + step_ % 2) * bound_.step_bytes; }

  void add_outgoing(int to, Bytes bytes) {
    const auto receivers = nodes_.members(to);
    Round& balancing = round(0);
    Round& transfer = round(1);
    const auto input = [&](const Piece& piece) {
      return Span{MS_INPUT, offsets_.input[receivers[piece.destination]] + piece.offset,
                  piece.bytes};
    };
    for (Rail& rail : outgoing_[to]) {
      if (rail.sender != place_) {
        rail.drain(bytes, [&](const Piece& piece) {
          if (piece.origin == place_) balancing.to[rail.sender].push_back(input(piece));
        });
        continue;
      }
      transfer.receiver = receivers[rail.receiver];
      Bytes staged = slot(0);
      rail.drain(bytes, [&](const Piece& piece) {
        if (piece.origin == place_) return transfer.to_network.push_back(input(piece));
        const Span staging{MS_SCRATCH, staged, piece.bytes};
        staged += piece.bytes;
        balancing.from[piece.origin].push_back(staging);
        transfer.to_network.push_back(staging);
      });
    }
  }

  void add_incoming(int from, Bytes bytes) {
    const auto senders = nodes_.members(from);
    Round& transfer = round(1);
    Round& redistribution = round(2);
    const auto output = [&](const Piece& piece) {
      return Span{MS_OUTPUT, offsets_.output[senders[piece.origin]] + piece.offset, piece.bytes};
    };
    for (Rail& rail : incoming_[from]) {
      if (rail.receiver != place_) {
        rail.drain(bytes, [&](const Piece& piece) {
          if (piece.destination == place_)
            redistribution.from[rail.receiver].push_back(output(piece));
        });
        continue;
      }
      transfer.sender = senders[rail.sender];
      Bytes staged = slot(1);
      rail.drain(bytes, [&](const Piece& piece) {
        if (piece.destination == place_) return transfer.from_network.push_back(output(piece));
        const Span staging{MS_SCRATCH, staged, piece.bytes};
        staged += piece.bytes;
        transfer.from_network.push_back(staging);
        redistribution.to[piece.destination].push_back(staging);
      });
    }
  }

  // Returns the part of an intra-node block to move now, to keep pace with the network transfers.
  [[nodiscard]] Span due(ms_buffer buffer, Bytes offset, Bytes block) const {
    const auto done_by = [&](Bytes time) {
      if (time == total_) return block;
      const auto bytes = static_cast<Bytes>(static_cast<__int128_t>(block) * time / total_);
      return bytes - bytes % kLocalGrain;
    };
    if (total_ == 0) return {buffer, offset, step_ == 0 ? block : 0};
    const Bytes done = done_by(transferred_);
    return {buffer, offset + done, done_by(transferred_ + balanced_) - done};
  }

  // Writes the current round, which balances a step of `bytes`.
  void write_round(Bytes bytes) {
    Round& now = round(0);
    const auto send = [&](int peer, std::vector<Span>& spans, std::uint8_t flags = MS_PIPED) {
      for (const Span& span : spans) writer_.send(peer, span, flags);
      spans.clear();
    };
    const auto receive = [&](int peer, std::vector<Span>& spans, std::uint8_t flags = MS_PIPED) {
      for (const Span& span : spans) writer_.receive(peer, span, flags);
      spans.clear();
    };
    receive(now.sender, now.from_network, MS_PIPED | MS_STRIPED);
    send(now.receiver, now.to_network, MS_PIPED | MS_STRIPED);
    for (std::size_t shift = 1; shift < neighbours_.size(); ++shift) {
      const std::size_t place = (place_ + shift) % neighbours_.size();
      const int peer = neighbours_[place];
      now.from[place].push_back(due(MS_OUTPUT, offsets_.output[peer], traffic_(peer, rank_)));
      now.to[place].push_back(due(MS_INPUT, offsets_.input[peer], traffic_(rank_, peer)));
      receive(peer, now.from[place]);
      send(peer, now.to[place]);
    }
    const Span own = due(MS_INPUT, 0, traffic_(rank_, rank_));
    writer_.copy(offsets_.output[rank_] + own.offset, offsets_.input[rank_] + own.offset,
                 own.bytes);

    writer_.next_round();
    ++step_;
    transferred_ += balanced_;
    balanced_ = bytes;
  }

  const Traffic& traffic_;
  const Nodes& nodes_;
  const FastDecomposition& bound_;
  StepWriter& writer_;
  int rank_, node_, place_;
  std::span<const int> neighbours_;
  Offsets offsets_;
  std::vector<Tile> outgoing_, incoming_;  // by the other node
  std::array<Round, 3> rounds_;
  std::int64_t step_ = 0;
  Bytes total_ = 0, transferred_ = 0, balanced_ = 0;  // for each NIC
};

}  // namespace

FastDecomposition::FastDecomposition(const Traffic& traffic, Bytes step_bytes)
    : step_bytes(step_bytes), loads(traffic.rail_loads()) {
  const Bytes share = loads.largest_line() / (kRoundingShare * loads.size());
  const Bytes quantum = std::min(std::max(share - share % kAlignment, kSmallestStage), step_bytes);
  for (Bytes& load : loads.cells()) load = round_up(load, quantum);
  stages = decompose(loads);
}

void write_fast(const Traffic& traffic, const FastDecomposition& decomposition, int rank,
                StepWriter& writer) {
  Pipeline(traffic, decomposition, rank, writer).write();
}

}  // namespace ms::alltoall
