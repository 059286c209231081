#include "core/request.hpp"

#include <utility>

#include "core/lease.hpp"

namespace ms {
namespace {

Region to_region(const ms_region& region) {
  if (region.itemsize <= 0) throw Error(MS_ERR_USAGE, "an element must have at least one byte");
  return {static_cast<std::byte*>(region.base),
          region.itemsize,
          {region.shape, region.shape + region.ndim},
          {region.strides, region.strides + region.ndim},
          {region.rows, region.rows + (region.rows != nullptr ? region.shape[0] : 0)}};
}

std::string name_message(const ms_step& step, const ms_schedule& schedule) {
  const char* verb = step.kind == MS_STEP_SEND ? "send to" : "receive from";
  if (schedule.sequence != 0) return text(schedule.name, ", ", verb, " rank ", step.peer);
  return text(step.mode == MS_MODE_READY ? "ready " : "", verb, " rank ", step.peer, ", tag ",
              step.tag);
}

// What a closed request holds for as long as a device may have its memory mapped.
struct Remains {
  Remains(Comm& comm, std::vector<std::unique_ptr<Link>> links, std::shared_ptr<void> lease)
      : comm(comm), links(std::move(links)), lease(std::move(lease)) {}
  Remains(const Remains&) = delete;
  Remains& operator=(const Remains&) = delete;
  ~Remains() {
    links.clear();
    --comm.open_requests;
  }

  Comm& comm;
  std::vector<std::unique_ptr<Link>> links;
  std::shared_ptr<void> lease;
};

}  // namespace

Request::Request(Comm& comm, const ms_schedule& schedule)
    : comm_(&comm),
      name_(schedule.name),
      place_(to_place(schedule.place)),
      has_steps_(schedule.step_count > 0),
      lease_(lease::begin(schedule.lease)) {
  for (void* stream : std::span(schedule.producers, schedule.producer_count)) {
    // In a record() block: that stream's earlier work comes before its replays anyway.
    if (gpu::On(place_)->is_captured(stream)) continue;
    producers_.push_back(std::make_shared<gpu::Event>(place_, stream));
  }
  const std::span steps(schedule.steps, schedule.step_count);
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (index == 0 || steps[index].round != steps[index - 1].round) rounds_.emplace_back();
    add_step(steps[index], schedule);
  }
  ++comm.open_requests;
}

void Request::add_step(const ms_step& step, const ms_schedule& schedule) {
  std::vector<Region> regions;
  for (const ms_region& region : std::span(step.regions, step.region_count)) {
    regions.push_back(to_region(region));
  }
  Round& round = rounds_.back();
  if (step.kind == MS_STEP_COPY || step.kind == MS_STEP_REDUCE) {
    if (regions.size() != 2) throw Error(MS_ERR_USAGE, "a copy needs a target and a source");
    std::optional<Reduction> reduction;
    if (step.kind == MS_STEP_REDUCE) reduction = Reduction::of(step.op, step.element);
    round.local.append(regions[0], regions[1], reduction);
    return;
  }

  if (step.peer < 0 || step.peer >= comm_->size()) {
    throw Error(MS_ERR_USAGE, "rank ", step.peer, " is not in the communicator");
  }
  Message message;
  message.direction = step.kind == MS_STEP_SEND ? Direction::kSend : Direction::kReceive;
  message.peer = step.peer;
  message.mode = step.mode;
  message.place = place_;
  message.is_read_only = schedule.is_read_only != 0;
  message.is_in_first_round = rounds_.size() == 1;
  message.bytes = total_bytes(regions);
  message.regions = std::move(regions);
  message.lease = lease_;
  const Key key{step.peer, schedule.sequence, step.tag, message.direction};
  const auto& link = links_.emplace_back(
      std::make_unique<Link>(std::move(message), key, step.element, name_message(step, schedule)));
  (link->is_send() ? round.sends : round.receives).push_back(link.get());
  sends_ |= link->is_send();
}

void Request::offer() {
  const std::scoped_lock lock(match_mutex_);
  if (std::exchange(is_offered_, true)) return;
  for (const auto& link : links_) comm_->matcher().offer(*link, comm_->route(link->key().peer));
}

bool Request::test_match(std::string& missing) {
  const std::scoped_lock lock(match_mutex_);
  if (executable_) return true;
  if (load_error_) throw Error(*load_error_);
  if (!comm_->matcher().test(links_, missing)) return false;
  try {
    executable_ = load(lower());
  } catch (const Error& error) {
    load_error_.emplace(error.status(), name_, ": ", error.what());
    hang_up();
    throw Error(*load_error_);
  }
  matched_.store(executable_.get(), std::memory_order_release);  // orders it before its pointer
  return true;
}

Program Request::lower() {
  Program program;
  program.place = place_;
  program.witness = this;
  program.producers = std::move(producers_);
  const auto add = [&](Lane lane, Link* link) {
    program.lanes.push_back(std::move(lane));
    link_of_lane_.push_back(link);
  };
  for (Round& round : rounds_) {
    const std::size_t before = program.lanes.size();
    for (Link* link : round.sends) add(link->lane(), link);
    if (round.local.bytes() > 0) {
      Lane lane;
      lane.bytes = round.local.bytes();
      lane.copy = std::move(round.local);
      add(std::move(lane), nullptr);
    }
    for (Link* link : round.receives) add(link->lane(), link);
    if (program.lanes.size() > before) program.round_ends.push_back(program.lanes.size());
  }
  rounds_.clear();
  for (const auto& link : links_) {
    const Arming arming = link->channel()->arming();
    if (arming.armourer != nullptr) armings_.push_back(arming);
    needs_verifying_ |= link->channel()->needs_verifying();
  }
  return program;
}

std::string Request::routes() const {
  std::string lines;
  for (const auto& link : links_) lines += link->route() + '\n';
  return lines;
}

void Request::verify() const {
  if (!needs_verifying_) return;
  for (const auto& link : links_) {
    try {
      link->channel()->verify();
    } catch (const Error& error) {
      throw Error(error.status(), link->what(), ": ", error.what());
    }
  }
}

std::string Request::describe(std::size_t lane, std::uint64_t step) const {
  const Link* link = link_of_lane_[lane];
  if (link == nullptr) return text(name_, ", step ", step, ": a local copy");
  return text(link->what(), ", step ", step, ": rank ", link->key().peer,
              link->is_send() ? " has not started its receive" : " has not sent");
}

std::optional<Error> Request::diagnose(std::size_t lane, std::uint64_t step) {
  const Link* link = link_of_lane_[lane];
  if (link == nullptr) return std::nullopt;
  try {
    if (comm_->matcher().peer_left_before(*link, step)) throw peer_hung_up(link->key().peer);
    link->channel()->check();
  } catch (const Error& error) {
    return Error(error.status(), link->what(), ", step ", step, ": ", error.what());
  }
  return std::nullopt;
}

void Request::hang_up() noexcept {
  const std::uint64_t finishes = executable_ ? executable_->finishes() : 0;
  for (const auto& link : links_) comm_->matcher().close(*link, finishes);
}

void Request::close() noexcept {
  if (comm_ == nullptr) return;
  hang_up();
  matched_ = nullptr;
  rounds_.clear();
  unload(std::move(executable_), std::make_shared<Remains>(*std::exchange(comm_, nullptr),
                                                           std::move(links_), std::move(lease_)));
}

}  // namespace ms
