#include "core/request.hpp"

#include <algorithm>
#include <utility>

#include "core/lease.hpp"

namespace ms {
namespace {

std::string name_message(const Transfer& transfer, const ms_schedule& schedule) {
  const Key& key = transfer.key;
  const char* verb = key.direction == Direction::kSend ? "send to" : "receive from";
  if (schedule.sequence != 0) return text(schedule.name, ", ", verb, " rank ", key.peer);
  return text(transfer.mode == MS_MODE_READY ? "ready " : "", verb, " rank ", key.peer, ", tag ",
              key.tag);
}

// What a closed request holds for as long as a device may have its memory mapped.
struct Remains {
  Remains(Comm& comm, std::vector<std::unique_ptr<Link>> links,
          std::shared_ptr<LibraryCall> library, std::shared_ptr<void> lease)
      : comm(comm), links(std::move(links)), library(std::move(library)), lease(std::move(lease)) {}
  Remains(const Remains&) = delete;
  Remains& operator=(const Remains&) = delete;
  ~Remains() {
    links.clear();
    --comm.open_requests;
  }

  Comm& comm;
  std::vector<std::unique_ptr<Link>> links;
  std::shared_ptr<LibraryCall> library;
  std::shared_ptr<void> lease;
};

}  // namespace

Request::Request(Comm& comm, const ms_schedule& schedule)
    : comm_(&comm),
      name_(schedule.name),
      place_(to_place(schedule.place)),
      family_{.sequence = schedule.sequence, .space = schedule.space},
      lease_(lease::begin(schedule.lease)),
      outline_(comm.size(), family_) {
  for (void* stream : std::span(schedule.producers, schedule.producer_count)) {
    // In a record() block: that stream's earlier work comes before its replays anyway.
    if (gpu::On(place_)->is_captured(stream)) continue;
    producers_.push_back(std::make_shared<gpu::Event>(place_, stream));
  }
  const std::span steps(schedule.steps, schedule.step_count);
  const auto later =
      std::ranges::find_if(steps, [](const ms_step& step) { return step.round > 0; });
  outline_.add({steps.begin(), later});
  if (const ms_flat* flat = schedule.flat) {
    if (flat->is_replannable != 0) {
      capacity_ = (flat->lengths[MS_INPUT] + flat->lengths[MS_OUTPUT]) * flat->itemsize;
      booking.lacks_plan = true;
      Outline epilogue(comm.size(), family_);
      epilogue.add({later, steps.end()});
      prologue_ = outline_.rounds;
      epilogue_ = std::move(epilogue.rounds);
    }
    outline_.add(*flat, capacity_.has_value());
    has_no_place_ = std::ranges::count(flat->lengths, 0) == std::ssize(flat->lengths) && !capacity_;
  }
  outline_.add({later, steps.end()});
  has_steps_ = capacity_ || !outline_.rounds.empty();
  for (Outline::Round& round : outline_.rounds) {
    const bool is_first = &round == outline_.rounds.data();
    for (Transfer& send : round.sends) add_link(send, schedule, is_first);
    for (Transfer& receive : round.receives) add_link(receive, schedule, is_first);
    if (round.library) add_library(*round.library);
  }
  ++comm.open_requests;
}

Message Request::message_with(Direction direction, Payload payload) const {
  const std::size_t bytes = payload.bytes();
  return {.direction = direction,
          .place = place_,
          .payload = std::move(payload),
          .bytes = bytes,
          .lease = lease_};
}

void Request::add_link(Transfer& transfer, const ms_schedule& schedule, bool is_in_first_round) {
  const Key& key = transfer.key;
  const bool is_piped = transfer.is_piped();
  if (!is_piped || !pipes_.contains(key)) {
    Message message =
        message_with(key.direction, is_piped ? Payload() : std::move(transfer.payload));
    message.peer = key.peer;
    message.mode = transfer.mode;
    message.is_read_only = schedule.is_read_only != 0;
    message.is_in_first_round = is_in_first_round;
    message.may_be_pulled = schedule.flat != nullptr;
    message.is_pipe = is_piped;
    links_.push_back(std::make_unique<Link>(std::move(message), key, transfer.element,
                                            name_message(transfer, schedule)));
    sends_ |= links_.back()->is_send();
    if (is_piped) pipes_[key] = links_.back().get();
    transfer.link = links_.back().get();
  }
  if (is_piped) pipes_[key]->add_to_pipe(transfer.payload, !capacity_);
}

void Request::add_library(Outline::Library& library) {
  library_ =
      std::make_shared<LibraryCall>(comm_->mpi(), comm_->size(), library.call,
                                    message_with(Direction::kSend, std::move(library.source)),
                                    message_with(Direction::kReceive, std::move(library.target)));
  sends_ = true;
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
    load();
  } catch (const Error& error) {
    load_error_.emplace(error.status(), name_, ": ", error.what());
    hang_up();
    throw Error(*load_error_);
  }
  matched_.store(executable_.get(), std::memory_order_release);  // orders it before its pointer
  return true;
}

void Request::load() {
  Program program{place_, this, std::move(producers_)};
  program.capacity = capacity_;
  for (const auto& link : links_) {
    program.enlist(link->lane());
    const Arming arming = link->channel()->arming();
    if (arming.armourer != nullptr) armings_.push_back(arming);
    needs_verifying_ |= link->channel()->needs_verifying();
  }
  if (library_) library_lanes_ = {library_->source_lane(), library_->target_lane()};
  for (Lane& lane : library_lanes_) program.enlist(lane);

  if (capacity_) outline_.rounds.clear();
  Rounds rounds = lower(std::move(outline_));
  announce_pieces(rounds);
  if (has_no_place_) unplaced_.emplace(program, rounds);
  executable_ = ms::load(std::move(program), std::move(rounds));
}

void Request::settle_on(Place place) {
  if (!unplaced_) return;
  if (place != place_) {
    unplaced_->first.place = place;
    unload(std::exchange(executable_, ms::load(unplaced_->first, unplaced_->second)), nullptr);
    matched_ = executable_.get();
    place_ = place;
  }
  unplaced_.reset();
}

Rounds Request::lower(Outline outline) {
  Rounds rounds;
  std::vector<Lane>& lanes = rounds.lanes;
  std::vector<const Outline::Round*> last_turn(links_.size());
  for (Outline::Round& round : outline.rounds) {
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
      lanes.push_back({.copy = std::move(round.local), .bytes = bytes});
    }
    std::for_each(round.receives.begin(), round.receives.end(), add);
    if (round.library) lanes.insert(lanes.end(), library_lanes_.begin(), library_lanes_.end());
    if (lanes.size() > before) rounds.ends.push_back(lanes.size());
  }
  if (capacity_ && lanes.empty()) return {{Lane{}}, {1}};  // a GPU's graph goes on launching it
  return rounds;
}

void Request::announce_pieces(const Rounds& rounds) {
  if (pipes_.empty() || armings_.empty()) return;
  std::vector<std::vector<std::uint32_t>> lengths(links_.size());
  for (const Lane& lane : rounds.lanes) {
    for (std::size_t done = 0; lane.is_piped && done < lane.bytes; done += lane.piece_bytes) {
      lengths[lane.channel].push_back(std::min(lane.piece_bytes, lane.bytes - done));
    }
  }
  for (const auto& [key, pipe] : pipes_) {
    pipe->channel()->expect_pieces(booking.starts, std::move(lengths[pipe->lane().channel]));
  }
}

Rounds Request::lower(const ms_flat& flat) {
  if (!capacity_ || executable() == nullptr) {
    throw Error(MS_ERR_USAGE, name_, ": only a matched request with pipes can be replanned");
  }
  Outline outline(comm_->size(), family_);
  outline.rounds = prologue_;
  outline.add(flat, false);
  outline.rounds.insert(outline.rounds.end(), epilogue_.begin(), epilogue_.end());
  return lower(std::move(outline));
}

Revision* Request::revise(Rounds rounds) {
  announce_pieces(rounds);
  return executable_->revise(std::move(rounds));
}

std::string Request::routes() const {
  std::string lines;
  for (const auto& link : links_) lines += link->route() + '\n';
  if (library_)
    lines += text("proxy\t", name_, ", the MPI library's own\tits algorithm is 'mpi'\n");
  return lines;
}

std::uint64_t Request::message_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& link : links_) bytes += link->message_bytes();
  return bytes;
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

std::string Request::describe(std::uint32_t channel, std::uint64_t step) const {
  if (channel >= links_.size()) {
    return text(
        name_, ", step ", step, ": ",
        library_ ? "MPI has not finished it, as some rank has not started" : "a local copy");
  }
  const Link& link = *links_[channel];
  return text(link.what(), ", step ", step, ": rank ", link.key().peer,
              link.is_send() ? " has not started its receive" : " has not sent");
}

std::optional<Error> Request::diagnose(std::uint32_t channel, std::uint64_t step) {
  Link* link = channel < links_.size() ? links_[channel].get() : nullptr;
  try {
    if (library_) library_->check();
    if (link == nullptr) return std::nullopt;
    if (comm_->matcher().peer_left_before(*link, step)) throw peer_hung_up(link->key().peer);
    link->channel()->check();
  } catch (const Error& error) {
    return Error(error.status(), link != nullptr ? link->what() : name_, ", step ", step, ": ",
                 error.what());
  }
  return std::nullopt;
}

void Request::hang_up() noexcept {
  const std::uint64_t finishes = executable_ ? executable_->finishes() : 0;
  for (const auto& link : links_) comm_->matcher().close(*link, finishes);
  if (library_) library_->hang_up();
}

void Request::close() noexcept {
  if (comm_ == nullptr) return;
  hang_up();
  matched_ = nullptr;
  outline_.rounds.clear();
  unload(std::move(executable_),
         std::make_shared<Remains>(*std::exchange(comm_, nullptr), std::move(links_),
                                   std::move(library_), std::move(lease_)));
}

}  // namespace ms
