// Counts that cross 2^31, 2^32, 2^63 and 2^64. A channel's two ends run on one thread, set to where
// they would be after that many starts.
#include "rig.hpp"
#include "stream/host/execution.hpp"
#include "transport/ofi/port.hpp"
#include "transport/shm/shm.hpp"

namespace {

constexpr std::uint64_t kEdges[] = {1ULL << 31, 1ULL << 32, 1ULL << 63, 0};
constexpr std::uint64_t kStepsEachSide = 4;

ms::Message message_of(ms::Direction direction, const Array& array, Mode mode) {
  ms::Message message{.direction = direction, .mode = mode, .may_be_pulled = true};
  message.payload.add(
      {reinterpret_cast<std::byte*>(array.data.get()), std::size_t(array.count()), 4});
  message.bytes = message.payload.bytes();
  return message;
}

std::unique_ptr<ms::Execution> after_starts(std::uint64_t starts, std::uint64_t pieces,
                                            ms::Lane lane) {
  ms::Program program;
  program.enlist(lane);
  auto execution = std::make_unique<ms::Execution>(program, ms::Rounds{{lane}, {1}});
  execution->starts_ = starts;
  execution->course_.cursors[0].count = execution->pieces_by_channel_[0] = pieces;
  return execution;
}

struct Shape {
  Mode mode;
  std::int64_t count;
  std::uint64_t slots;
  Memory from = Memory::kPrivate, to = Memory::kPrivate;
  bool is_pipe = false;
};

constexpr Shape kShapes[] = {
    {Mode::kStandard, 14, 2},  // beside its flag
    {Mode::kReady, 14, 1},
    {Mode::kStandard, 1000, 2},
    {Mode::kReady, 5000, 3},
    {Mode::kAlternating, 5000, 6},
    {Mode::kStandard, 180'000, 8},  // a ring, and 11 pieces
    {Mode::kStandard, 1000, 1, Memory::kPrivate, Memory::kShared},
    {Mode::kStandard, 500, 1, Memory::kShared, Memory::kPrivate},
    {Mode::kStandard, 22'000, 8, Memory::kPrivate, Memory::kPrivate, true},
};

ms::Lane on_pipe(ms::Lane lane, const ms::Message& message) {
  const ms::Payload& payload = message.payload;
  lane.is_piped = true;
  lane.copy = message.is_send() ? payload.pack(lane.first_slot) : payload.unpack(lane.first_slot);
  lane.bytes = message.bytes;
  lane.pieces = (lane.bytes + lane.piece_bytes - 1) / lane.piece_bytes;
  return lane;
}

void cross_on_shm(std::uint64_t edge, const Shape& shape) {
  const Array out(shape.count, shape.from), in(shape.count, shape.to);
  const ms::Message messages[] = {message_of(ms::Direction::kSend, out, shape.mode),
                                  message_of(ms::Direction::kReceive, in, shape.mode)};
  const ms::Terms terms{shape.is_pipe ? 8192 : messages[0].bytes, shape.mode, shape.is_pipe};
  const auto transport = ms::make_shm_transport(false);
  std::vector<std::shared_ptr<ms::Channel>> channels, others;
  // A long ring's number of slots depends on the machine, so other channels take those.
  for (int count = 0; count < 8; ++count)
    others.push_back(transport->open({.is_pipe = true, .bytes = 16384}));
  for (const ms::Message& message : messages) {
    const ms::Message pipe{.direction = message.direction, .is_pipe = true, .bytes = terms.bytes};
    channels.push_back(transport->open(shape.is_pipe ? pipe : message));
  }

  std::vector<std::unique_ptr<ms::Execution>> ends;
  for (const int end : {0, 1}) {
    ms::Lane lane = channels[end]->connect(terms, channels[1 - end]->address());
    if (shape.is_pipe) lane = on_pipe(lane, messages[end]);
    CHECK(lane.slots.count == shape.slots);
    const std::uint64_t starts = edge - kStepsEachSide;
    const std::uint64_t pieces = edge - kStepsEachSide * lane.pieces + (lane.pieces > 1 ? 1 : 0);
    if (lane.open.flag != nullptr) ms::raise_flag(lane.open, 0, starts);
    for (std::uint64_t slot = 0; lane.signal.flag != nullptr && slot < shape.slots; ++slot) {
      ms::raise_flag(lane.signal, slot, pieces);
    }
    ends.push_back(after_starts(starts, pieces, lane));
  }

  // Each end goes first in turn, and must stop where it needs the other.
  ms::Execution &send = *ends[0], &receive = *ends[1];
  for (std::uint32_t step = 1; step <= 2 * kStepsEachSide; ++step) {
    const bool is_send_first = step % 2 == 0;
    out.fill(step);
    in.fill(0);
    (is_send_first ? send : receive).start();
    CHECK(in.holds(0));
    CHECK(is_send_first ? send.is_done() == (shape.mode != Mode::kStandard) : !receive.is_done());
    (is_send_first ? receive : send).start();
    while (send.advance() || receive.advance()) {
    }
    CHECK(send.is_done() && receive.is_done() && in.holds(step));
  }
}

// A standard message on the model of the card, whose counters take 3 and 4 for each start.
class OnNic {
 public:
  explicit OnNic(std::uint64_t starts) {
    const ms::Terms terms{4 * 100};
    for (auto* port : {&send_, &receive_}) {
      port->reserve();
      port->open(terms.bytes, false);
    }
    for (auto [port, peer] : {std::pair(&send_, &receive_), std::pair(&receive_, &send_)}) {
      ms::Lane lane = port->connect(0, terms, peer->address(0));
      port->set_ringing(0, lane, false);
      ends_.push_back(after_starts(starts, starts, lane));
      (*port->ends_)[0].transfers = starts;
      port->ends_->words(0).flag += starts;
      port->ends_->words(0).arrivals += starts;
      auto& bank = port->banks_[0];
      bank.total = starts * port->counts_per_transfer();
      CHECK(fi_cntr_set(bank.counter.get(), bank.total) == 0);
    }
  }

  ~OnNic() {
    endpoint_.progress();
    endpoint_.flush();
    endpoint_.progress();
    send_.revoke();
    receive_.revoke();
  }

  // Throws if the start cannot be armed.
  void pass(std::uint32_t stamp) {
    for (auto* end : {&send_, &receive_}) {
      CHECK(end->arm({}));
      end->check();
    }
    out_.fill(stamp);
    ends_[stamp % 2]->start();
    CHECK(!ends_[stamp % 2]->is_done());
    ends_[1 - stamp % 2]->start();
    eventually([&] {
      endpoint_.progress();
      for (const auto& end : ends_) end->advance();
      return ends_[0]->is_done() && ends_[1]->is_done();
    });
    for (auto* end : {&send_, &receive_}) end->verify();
    CHECK(in_.holds(stamp));
  }

 private:
  ms::ofi::Port with_doorbell(ms::Direction direction, const Array& array) {
    ms::Message message = message_of(direction, array, Mode::kStandard);
    message.is_in_first_round = false;
    return {
        {endpoint_, budget_, counters_}, message, std::make_shared<ms::ofi::Ends>(message, 1), 1};
  }

  Array out_{100}, in_{100};
  ms::ofi::Endpoint endpoint_{ms::ofi::Provider::named("cxi"), model_nic()};
  ms::ofi::Budget budget_{endpoint_.provider(), endpoint_.trigger_slots(), endpoint_.capacity(), 1};
  ms::ofi::CounterPool counters_{endpoint_, budget_};
  ms::ofi::Port send_ = with_doorbell(ms::Direction::kSend, out_);
  ms::ofi::Port receive_ = with_doorbell(ms::Direction::kReceive, in_);
  std::vector<std::unique_ptr<ms::Execution>> ends_;
};

}  // namespace

CASE(host_lanes_cross_every_edge) {
  for (const std::uint64_t edge : kEdges) {
    for (const Shape& shape : kShapes) cross_on_shm(edge, shape);
  }
}

CASE(the_cards_thresholds_cross_32_bits) {
  for (const std::uint64_t edge : {(1ULL << 32) / 4, (1ULL << 32) / 3, 1ULL << 32}) {
    OnNic channel(edge - kStepsEachSide);
    for (std::uint32_t step = 1; step <= 2 * kStepsEachSide; ++step) channel.pass(step);
  }
}

CASE(a_counter_on_the_card_is_refused_before_it_wraps) {
  OnNic channel((1ULL << 48) / 4 - 1 - kStepsEachSide);
  for (std::uint32_t step = 1; step <= kStepsEachSide; ++step) channel.pass(step);
  try {
    channel.pass(0);
    fail("a threshold beyond 48 bits was armed");
  } catch (const ms::Error& error) {
    CHECK(std::string_view(error.what()).find("limit of 281474976710655") != std::string::npos);
  }
}
