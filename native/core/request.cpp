#include "core/request.hpp"

#include <limits>

#include "core/lease.hpp"
#include "trace/recorder.hpp"

namespace ms {

Request::Request(Comm& comm, const ms_request_spec& spec)
    : name_(spec.name),
      place_(to_place(spec.place)),
      spans_(spec.spans, spec.spans + spec.span_count),
      bound_(comm.size(), {.sequence = spec.sequence, .space = spec.space}) {
  auto lease = lease::begin(spec.lease);
  for (void* stream : std::span(spec.producers, spec.producer_count)) {
    // Inside a record() block, the stream's earlier work comes before the replays anyway.
    if (gpu::On(place_)->is_captured(stream)) continue;
    producers_.push_back(std::make_shared<gpu::Event>(place_, stream));
  }
  const ms_schedule& schedule = *spec.schedule;
  const std::span steps(schedule.steps, schedule.step_count);
  const auto [input, output] = std::pair(schedule.lengths[MS_INPUT], schedule.lengths[MS_OUTPUT]);
  if (schedule.is_replannable != 0) {
    capacity_ = (input + output) * schedule.itemsize;
    booking.lacks_plan = true;
    const auto pipes = std::ranges::equal_range(steps, 1U, {}, &ms_step::round);
    BoundSchedule epilogue(comm.size(), bound_.family());
    bound_.add(schedule, {steps.begin(), pipes.begin()});
    epilogue.add(schedule, {pipes.end(), steps.end()});
    prologue_ = bound_.rounds;
    epilogue_ = std::move(epilogue.rounds);
    bound_.add(schedule, {pipes.begin(), steps.end()}, true);
  } else {
    bound_.add(schedule, steps);
  }
  if (schedule.itemsize != 0 && !capacity_) {
    size_ = std::max(input, output) * schedule.itemsize;
    has_no_place_ = std::ranges::count(schedule.lengths, 0) == std::ssize(schedule.lengths);
  }
  if (spec.partitions != 0) part_match_ = std::make_unique<PartMatch>(comm, spec, bound_);
  has_steps_ = capacity_ || part_match_ || !bound_.rounds.empty();
  connections_ = std::make_shared<Connections>(comm, spec, bound_, std::move(lease));
  diagnosis_ = std::make_unique<Diagnosis>(*connections_);
  sends_ = part_match_ ? part_match_->layout().is_send : connections_->sends();
}

bool Request::uses(ms_span span) const {
  return std::ranges::any_of(
      spans_, [&](ms_span own) { return own.begin < span.end && span.begin < own.end; });
}

// Until the match has ended here, it is not known whether the send is a ready one.
bool Request::arrives_early() const {
  if (sends_ || part_match_ || !is_offered_ || connections_->family().sequence != 0) return false;
  const auto is_ready = [](auto& link) { return link->terms().mode == Mode::kReady; };
  return executable() == nullptr || std::ranges::any_of(connections_->links(), is_ready);
}

void Request::offer() {
  const std::scoped_lock lock(match_mutex_);
  if (std::exchange(is_offered_, true)) return;
  part_match_ ? part_match_->offer() : connections_->offer();
}

void Request::check_peers() const {
  Comm& comm = connections_->comm();
  const bool is_introducing = part_match_ && !part_match_->awaited().empty();
  const auto links = is_introducing ? part_match_->awaited() : connections_->links();
  for (const int peer : comm.matcher().awaited_peers(links)) {
    if (part_match_) part_match_->check_peer();
    try {
      comm.neighbours().check(peer);
    } catch (const Error& error) {
      throw Error(error.status(), name_, ": ", error.what());
    }
  }
}

bool Request::test_match(std::string& missing) {
  const std::scoped_lock lock(match_mutex_);
  if (executable_) return true;
  if (load_error_) throw Error(*load_error_);
  if ((part_match_ && !part_match_->test(*connections_, missing)) ||
      !connections_->comm().matcher().test(connections_->links(), missing)) {
    check_peers();
    return false;
  }
  try {
    load();
  } catch (const Error& error) {
    const Error& named = load_error_.emplace(error.status(), name_, ": ", error.what());
    hang_up();
    throw Error(named);
  }
  matched_.store(executable_.get(), std::memory_order_release);  // publishes the executable
  return true;
}

void Request::load() {
  Program program{place_, diagnosis_.get(), nullptr, std::move(producers_)};
  program.capacity = capacity_;
  connections_->enlist_in(program);
  if (!connections_->comm().world_ranks().empty()) program.label = label();
  armings_ = connections_->ports().armings();
  needs_verifying_ = part_match_ || diagnosis_->needs_verifying();

  if (capacity_) bound_.rounds.clear();
  Rounds rounds =
      part_match_ ? connections_->lower(part_match_->layout(), program) : lower(std::move(bound_));
  connections_->ports().announce(rounds, 0);
  has_lanes_ = !rounds.lanes.empty();
  if (has_no_place_) unplaced_.emplace(program, rounds);
  RequestStats& stats = *program.stats;
  stats.plan(rounds);
  stats.adopt_plan(0);
  executable_ = ms::load(std::move(program), std::move(rounds));
  stats.follow(*executable_);
}

trace::Label Request::label() const {
  trace::Recorder& recorder = *trace::Recorder::get();
  const std::vector<int>& world_ranks = connections_->comm().world_ranks();
  std::vector<int> peers;
  for (const auto& link : connections_->links()) peers.push_back(world_ranks[link->key().peer]);
  if (connections_->library() != nullptr) peers.insert(peers.end(), 2, FlowKey::kLibrary);
  if (connections_->family().sequence != 0) {
    return {recorder.name(name_), recorder.operation(name_, size_), peers};
  }
  if (peers.empty()) return {recorder.name(name_), recorder.operation("PROC_NULL", {}), peers};
  const Link& link = *connections_->links().front();
  const char* verb = link.is_send() ? "send to" : "receive from";
  return {recorder.name(text(verb, " rank ", peers.front(), ", tag ", link.key().tag)),
          recorder.operation(link.is_send() ? "send" : "receive", message_bytes()), peers};
}

void Request::settle_on(Place place) {
  if (!unplaced_) return;
  if (place != place_) {
    connections_->move_to(place, unplaced_->first, unplaced_->second);
    auto placed = ms::load(unplaced_->first, unplaced_->second);
    connections_->stats()->follow(*placed);
    unload(std::exchange(executable_, std::move(placed)), nullptr);
    matched_ = executable_.get();
    place_ = place;
  }
  unplaced_.reset();
}

Rounds Request::lower(BoundSchedule bound) {
  Rounds rounds = connections_->lower(std::move(bound));
  if (capacity_ && rounds.lanes.empty()) return {{Lane{}}, {1}};  // A GPU graph needs a launch.
  return rounds;
}

Rounds Request::lower(const ms_schedule& schedule) {
  if (!capacity_ || executable() == nullptr) {
    throw Error(MS_ERR_USAGE, name_, ": only a matched request with pipes can be replanned");
  }
  BoundSchedule bound(connections_->comm().size(), connections_->family());
  bound.rounds = prologue_;
  bound.add(schedule, {schedule.steps, schedule.step_count});
  bound.rounds.insert(bound.rounds.end(), epilogue_.begin(), epilogue_.end());
  return lower(std::move(bound));
}

Revision* Request::revise(Rounds rounds) {
  connections_->ports().announce(rounds, booking.all_starts());
  connections_->stats()->plan(rounds);
  return executable_->revise(std::move(rounds));
}

std::uint64_t Request::message_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& link : connections_->links()) bytes += link->terms().bytes;
  return bytes;
}

void Request::verify() {
  if (needs_verifying_ && executable_) diagnosis_->verify(executable_->finishes());
}

void Request::hang_up() noexcept {
  if (!connections_) return;
  if (part_match_) part_match_->hang_up();
  // A request with no lanes owes its peers nothing, and a GPU's stream does not count its starts.
  constexpr auto kAll = std::numeric_limits<std::uint64_t>::max();
  connections_->hang_up(!executable_ ? 0 : (has_lanes_ ? executable_->finishes() : kAll));
}

bool Request::is_being_written() const {
  if (executable() == nullptr) return false;
  for (const auto& link : connections_->links()) {
    if (!link->channel()->is_being_written()) continue;
    try {
      connections_->comm().neighbours().check(link->key().peer);
      return true;
    } catch (const Error&) {
      continue;  // The peer has died.
    }
  }
  return false;
}

void Request::close() noexcept {
  hang_up();
  matched_ = nullptr;
  if (executable_) connections_->stats()->close();
  bound_.rounds.clear();
  unload(std::move(executable_), std::move(connections_));
}

}  // namespace ms
