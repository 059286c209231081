// FAST (arXiv 2505.09764), cut into steps and pipelined. Round t
//
//   balances step t:        origin's input -> the sending rank's staging
//   transfers step t - 1:   along the rails of one permutation of the nodes
//   redistributes t - 2:    the receiving rank's staging -> destination's output
//
// and moves a share of the traffic that stays in the node. Bytes that start or end on their own
// rail skip that staging. Scratch is two slots for sending and two for receiving, used in turn.
#include <array>
#include <utility>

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

// How much of the network's traffic has been transferred, as a binary fraction.
class Share {
 public:
  Share(Bytes part, Bytes whole)
      : fraction_(part == whole
                      ? kOne
                      : static_cast<Bytes>(static_cast<__int128_t>(part) * kOne / whole)) {}

  [[nodiscard]] Bytes of(Bytes block) const {
    if (fraction_ == kOne) return block;
    return static_cast<Bytes>(static_cast<__int128_t>(block) * fraction_ >> kBits) & -kLocalGrain;
  }

 private:
  static constexpr int kBits = 62;
  static constexpr Bytes kOne = Bytes{1} << kBits;

  Bytes fraction_;
};

// A block that stays in the node. It moves in parts, to keep pace with the network's transfers.
struct LocalBlock {
  Span take(ms_buffer buffer, Share share) {
    const Bytes before = std::exchange(moved, share.of(bytes));
    return {buffer, offset + before, moved - before};
  }

  Bytes offset, bytes, moved = 0;
};

class Pipeline {
 public:
  Pipeline(const Traffic& traffic, const FastDecomposition& decomposition, int rank,
           StepWriter& writer)
      : nodes_(traffic.nodes),
        bound_(decomposition),
        writer_(writer),
        rank_(rank),
        place_(nodes_.place(rank)),
        neighbours_(nodes_.members(traffic.node)),
        offsets_(traffic[place_]),
        tiles_(traffic, place_) {
    for (Round& round : rounds_) {
      round.to.resize(neighbours_.size());
      round.from.resize(neighbours_.size());
    }
    for (int other = 0; other < nodes_.count(); ++other) {
      outgoing_.push_back(tiles_.outgoing(other, decomposition.loads_out[other]));
      incoming_.push_back(tiles_.incoming(other, decomposition.loads_in[other]));
    }
    for (const int peer : neighbours_) {
      local_.push_back({{offsets_.input[peer], traffic[place_].to(peer)},
                        {offsets_.output[peer], traffic[place_].from(peer)}});
    }
    for (const Stage& stage : decomposition.stages) total_ += stage.bytes;
  }

  void write() {
    for (auto [left, to, from] : bound_.stages) {
      const bool is_one_step = left <= bound_.step_bytes;
      const Bytes even =
          is_one_step ? left : round_up(divide_up(left, bound_.steps_of(left)), kAlignment);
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
    Round& balancing = round(0);
    Round& transfer = round(1);
    Bytes staged = slot(0);
    transfer.receiver = outgoing_[to].peer;
    tiles_.drain(outgoing_[to], bytes, [&](const Piece& piece, Bytes skipped, Bytes taken) {
      if (piece.owner == place_) {
        const Span input{MS_INPUT, offsets_.input[piece.partner] + piece.offset + skipped, taken};
        return (piece.carrier == place_ ? transfer.to_network : balancing.to[piece.carrier])
            .push_back(input);
      }
      const Span staging{MS_SCRATCH, std::exchange(staged, staged + taken), taken};
      balancing.from[piece.owner].push_back(staging);
      transfer.to_network.push_back(staging);
    });
  }

  void add_incoming(int from, Bytes bytes) {
    Round& transfer = round(1);
    Round& redistribution = round(2);
    Bytes staged = slot(1);
    transfer.sender = incoming_[from].peer;
    tiles_.drain(incoming_[from], bytes, [&](const Piece& piece, Bytes skipped, Bytes taken) {
      if (piece.owner == place_) {
        const Span output{MS_OUTPUT, offsets_.output[piece.partner] + piece.offset + skipped,
                          taken};
        return (piece.carrier == place_ ? transfer.from_network
                                        : redistribution.from[piece.carrier])
            .push_back(output);
      }
      const Span staging{MS_SCRATCH, std::exchange(staged, staged + taken), taken};
      transfer.from_network.push_back(staging);
      redistribution.to[piece.owner].push_back(staging);
    });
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
    transferred_ += std::exchange(balanced_, bytes);
    const Share share(transferred_, total_);
    for (std::size_t shift = 1, place = place_; shift < neighbours_.size(); ++shift) {
      if (++place == neighbours_.size()) place = 0;
      const int peer = neighbours_[place];
      receive(peer, now.from[place]);
      writer_.receive(peer, local_[place].received.take(MS_OUTPUT, share));
      send(peer, now.to[place]);
      writer_.send(peer, local_[place].sent.take(MS_INPUT, share));
    }
    const Span own = local_[place_].sent.take(MS_INPUT, share);
    writer_.copy(own.offset - offsets_.input[rank_] + offsets_.output[rank_], own.offset,
                 own.bytes);

    writer_.next_round();
    ++step_;
  }

  const Nodes& nodes_;
  const FastDecomposition& bound_;
  StepWriter& writer_;
  int rank_, place_;
  std::span<const int> neighbours_;
  Offsets offsets_;
  Tiles tiles_;
  std::vector<Tile> outgoing_, incoming_;  // by the other node
  struct Local {
    LocalBlock sent, received;
  };
  std::vector<Local> local_;  // by place
  std::array<Round, 3> rounds_;
  std::int64_t step_ = 0;
  Bytes total_ = 0, transferred_ = 0, balanced_ = 0;  // for each NIC
};

}  // namespace

FastDecomposition::FastDecomposition(const Nodes& nodes, int node, Matrix sums, Bytes step_bytes)
    : step_bytes(step_bytes) {
  const Matrix loads = sums;
  divide_among_rails(loads, nodes);
  const Bytes share = loads.largest_line() / (kRoundingShare * loads.size());
  const Bytes quantum = std::min(std::max(share - share % kAlignment, kSmallestStage), step_bytes);
  for (int from = 0; from < loads.size(); ++from) {
    for (Bytes& load : loads.row(from)) load = round_up(load, quantum);
    loads_in.push_back(loads[from][node]);
  }
  loads_out.assign(loads[node], loads[node] + loads.size());
  stages = decompose_for(node, loads);
}

void write_fast(const Traffic& traffic, const FastDecomposition& decomposition, int rank,
                StepWriter& writer) {
  Pipeline(traffic, decomposition, rank, writer).write();
}

}  // namespace ms::alltoall
