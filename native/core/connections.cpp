#include "core/connections.hpp"

#include <numeric>

#include "core/stream_counts.hpp"

namespace ms {
namespace {

std::string name_message(const Transfer& transfer, const ms_request_spec& spec) {
  const Key& key = transfer.key;
  const char* verb = key.direction == Direction::kSend ? "send to" : "receive from";
  if (spec.sequence != 0) return text(spec.name, ", ", verb, " rank ", key.peer);
  return text(transfer.mode == Mode::kReady ? "ready " : "", verb, " rank ", key.peer, ", tag ",
              key.tag);
}

}  // namespace

Connections::Connections(Comm& comm, const ms_request_spec& spec, BoundSchedule& bound,
                         std::shared_ptr<void> lease)
    : comm_(comm),
      name_(spec.name),
      family_(bound.family()),
      place_(to_place(spec.place)),
      lease_(std::move(lease)),
      alarm_(bound.alarm),
      counts_(std::move(bound.counts)) {
  watchers_.assign(spec.watchers, spec.watchers + spec.watcher_count);
  if (comm.checks() && spec.partitions == 0) audit_ = std::make_unique<Audit>(spec, bound);
  for (BoundSchedule::Round& round : bound.rounds) {
    const Turn turn{&round == &bound.rounds.front(), &round == &bound.rounds.back()};
    for (Transfer& send : round.sends) add_link(send, spec, turn);
    for (Transfer& receive : round.receives) add_link(receive, spec, turn);
    if (auto& library = round.library) {
      library_channels_ = {{{FlowKey::kLibrary, true}, library->source.bytes()},
                           {{FlowKey::kLibrary, false}, library->target.bytes()}};
      library_ = std::make_shared<LibraryCall>(
          comm.mpi(), comm.size(), library->call,
          message_with(Direction::kSend, std::move(library->source)),
          message_with(Direction::kReceive, std::move(library->target)));
    }
  }
  if (spec.schedule->has_common_rounds != 0) let_pipes_share();
  comm.admit_request();
}

// Lets the pipes that cross the network share NIC ports with those of the same direction.
void Connections::let_pipes_share() {
  using Sizes = std::vector<std::size_t>;
  const auto outward = std::make_shared<Sizes>();
  const auto inward = std::make_shared<Sizes>();
  for (const auto& link : links_) {
    if (link->key().tag >= 0 || comm_.shares_memory_with(link->key().peer)) continue;
    link->list_among(link->is_send() ? outward : inward);
  }
}

Connections::~Connections() {
  links_.clear();
  comm_.dismiss_request();
}

Message Connections::message_with(Direction direction, Payload payload) const {
  const std::size_t bytes = payload.bytes();
  return {.direction = direction,
          .place = place_,
          .payload = std::move(payload),
          .bytes = bytes,
          .lease = lease_};
}

void Connections::add_link(Transfer& transfer, const ms_request_spec& spec, Turn turn) {
  const Key& key = transfer.key;
  const bool is_piped = transfer.is_piped();
  if (!is_piped || !pipes_.contains(key)) {
    Message message =
        message_with(key.direction, is_piped ? Payload() : std::move(transfer.payload));
    message.peer = key.peer;
    message.mode = transfer.mode;
    message.is_read_only = spec.is_read_only != 0;
    message.is_in_first_round = turn.is_first;
    message.is_in_last_round = turn.is_last;
    message.may_be_pulled = spec.schedule->itemsize != 0;
    message.is_pipe = is_piped;
    links_.push_back(std::make_unique<Link>(std::move(message), key, transfer.element,
                                            name_message(transfer, spec)));
    if (is_piped) pipes_[key] = links_.back().get();
    transfer.link = links_.back().get();
  }
  if (is_piped) pipes_[key]->add_to_pipe(transfer.payload, spec.schedule->is_replannable == 0);
}

void Connections::add_group(const Key& key, Payload payload, bool is_read_only, std::string what) {
  Message message = message_with(key.direction, std::move(payload));
  message.peer = key.peer;
  message.is_read_only = is_read_only;
  message.is_in_last_round = false;  // A running kernel reads it.
  // It is not pulled, or the kernel's next stores would have to take each line back from the peer.
  message.is_part = true;
  message.is_later_part = !links_.empty();
  links_.push_back(std::make_unique<Link>(std::move(message), key, "byte", std::move(what)));
}

bool Connections::sends() const {
  return library_ || std::ranges::any_of(links_, [](const auto& link) { return link->is_send(); });
}

void Connections::offer() {
  if (!watchers_.empty()) comm_.matcher().watch(family_);
  for (const auto& link : links_) comm_.matcher().offer(*link, comm_.route(link->key().peer));
}

void Connections::enlist_in(Program& program) {
  for (const auto& link : links_) program.enlist(link->lane());
  if (library_) library_lanes_ = {library_->source_lane(), library_->target_lane()};
  for (Lane& lane : library_lanes_) program.enlist(lane);
  if (audit_) audit_->enlist_in(program, links_);
  if (alarm_) program.host_memory.push_back(alarm_->memory());
  ports_ = Ports(links_, comm_.rank(), comm_.size());
  open_stats();
  program.stats = stats_.get();
  if (counts_) counts_->enlist_in(program, *this);
}

void Connections::open_stats() {
  std::vector<RequestStats::Channel> channels;
  channels.reserve(links_.size() + library_channels_.size());
  for (const auto& link : links_) {
    channels.push_back({{link->key().peer, link->is_send()}, link->terms().bytes});
  }
  channels.insert(channels.end(), library_channels_.begin(), library_channels_.end());
  stats_ = std::make_unique<RequestStats>(comm_.comm_stats(), std::move(channels));
}

Rounds Connections::lower(BoundSchedule bound) {
  Rounds rounds;
  rounds.lanes.reserve(links_.size() + 1);  // enough for an all-to-allv of one round
  if (counts_) {
    counts_->lower_onto(rounds, bound.rounds.back());
  } else {
    lower_onto(rounds, bound.rounds);
  }
  if (audit_) audit_->surround(rounds);
  return rounds;
}

void Connections::lower_onto(Rounds& rounds, std::span<BoundSchedule::Round> more) {
  std::vector<Lane>& lanes = rounds.lanes;
  std::vector<const BoundSchedule::Round*> last_turn(links_.size());
  for (BoundSchedule::Round& round : more) {
    const auto add = [&](const Transfer& transfer) {
      if (!transfer.is_piped() && transfer.link != nullptr) {
        return lanes.push_back(std::move(transfer.link->lane()));
      }
      const auto pipe = pipes_.find(transfer.key);
      if (pipe == pipes_.end() ||
          std::exchange(last_turn[pipe->second->lane().channel], &round) == &round) {
        throw Error(MS_ERR_USAGE, "a message for rank ", transfer.key.peer,
                    " has no pipe to itself in its round");
      }
      lanes.push_back(pipe->second->lane_for(transfer.payload));
    };
    const std::size_t before = lanes.size();
    std::for_each(round.sends.begin(), round.sends.end(), add);
    if (const std::size_t bytes = round.local.bytes(); bytes > 0) {
      lanes.push_back({.copy = std::move(round.local), .close = round.after_local, .bytes = bytes});
    }
    std::for_each(round.receives.begin(), round.receives.end(), add);
    if (round.library) lanes.insert(lanes.end(), library_lanes_.begin(), library_lanes_.end());
    if (lanes.size() > before) ports_.end_round(rounds);
  }
}

Rounds Connections::lower(const Partitions::Layout& layout, Program& program) {
  std::vector<Lane> groups;
  groups.reserve(links_.size());
  for (const auto& link : links_) groups.push_back(std::move(link->lane()));
  partitions_ = Partitions::make(place_, layout, std::move(groups));
  return partitions_->lower(program);
}

void Connections::move_to(Place place, Program& program, Rounds& rounds) {
  program.place = place;
  std::erase_if(program.host_memory, [](const HostMemory& memory) { return memory.is_register; });
  for (Lane& lane : rounds.lanes) {
    if (lane.channel >= links_.size()) continue;
    links_[lane.channel]->channel()->move_to(place, lane);
    std::ranges::copy(std::exchange(lane.host_memory, {}), std::back_inserter(program.host_memory));
  }
}

std::string Connections::routes() const {
  std::string lines;
  for (const auto& link : links_) lines += link->route() + '\n';
  if (library_)
    lines += text("proxy\t", name_, ", the MPI library's own\tits algorithm is 'mpi'\n");
  if (counts_) lines += counts_->route();
  return lines;
}

void Connections::hang_up(std::uint64_t finishes) noexcept {
  for (const auto& link : links_) comm_.matcher().close(*link, finishes);
  // MPI may yet pass what is in the buffers to any rank, so every rank must be told.
  const bool tells_all = library_ && library_->hang_up();
  std::vector<int> everybody(tells_all ? comm_.size() : 0);
  std::iota(everybody.begin(), everybody.end(), 0);
  if (!watchers_.empty())
    comm_.matcher().leave(family_, tells_all ? everybody : watchers_, finishes);
}

}  // namespace ms
