#include "stream/gpu/monitor.hpp"

#include "stream/stats.hpp"

namespace ms::gpu {
namespace {

// A stream that has not moved for this long is in a long kernel or a long wait. The monitor then
// stops spinning, since the delay of a tick is a small price for a free core.
constexpr Duration kSpinFor = 100ms;

ms_device::u64 read(const ms_device::u64& word) { return __atomic_load_n(&word, __ATOMIC_RELAXED); }

std::uintptr_t address_of(const Image& image) {
  return reinterpret_cast<std::uintptr_t>(image.on_device());
}

}  // namespace

Monitor::Monitor(Owner& owner, ms_device::Status& status, Duration timeout, trace::Track* track)
    : owner_(owner),
      status_(status),
      sampler_(track != nullptr ? std::make_unique<Sampler>(*track) : nullptr),
      stall_(timeout) {
  ProgressThread::shared().add(this);
}

Monitor::~Monitor() { ProgressThread::shared().remove(this); }

void Monitor::adopt(const Image& image) {
  const std::scoped_lock lock(mutex_);
  if (!images_.emplace(address_of(image), &image).second) return;
  if (sampler_) sampler_->adopt(image);
  if (image.program().partitions != nullptr) ++partitioned_;
  for (Driver* driver : image.program().drivers) ++drivers_[driver];
  has_drivers_ = !drivers_.empty();
}

void Monitor::release(const Image& image) {
  const std::scoped_lock lock(mutex_);
  if (images_.erase(address_of(image)) == 0) return;
  if (sampler_) sampler_->release(image);
  if (image.program().partitions != nullptr) --partitioned_;
  for (Driver* driver : image.program().drivers) {
    if (--drivers_[driver] == 0) drivers_.erase(driver);
  }
  has_drivers_ = !drivers_.empty();
}

std::vector<const Image*> Monitor::revocable_images() {
  const std::scoped_lock lock(mutex_);
  std::vector<const Image*> images;
  for (const auto& [address, image] : images_) {
    if (image->is_revocable()) images.push_back(image);
  }
  return images;
}

void Monitor::watch(std::shared_ptr<ForeignGraph> graph) {
  {
    const std::scoped_lock lock(foreign_mutex_);
    foreign_graphs_.push_back(std::move(graph));
  }
  ProgressThread::shared().alert();
}

std::vector<std::shared_ptr<ForeignGraph>> Monitor::foreign_graphs() const {
  // Destroying a graph takes the lock of the deferred frees, whose holder may be waiting for ours.
  std::vector<std::shared_ptr<ForeignGraph>> dropped_after_unlocking;
  const std::scoped_lock lock(foreign_mutex_);
  dropped_after_unlocking = foreign_graphs_;
  // A misused graph is kept after its destruction, so that find_misuse() can report it.
  std::erase_if(foreign_graphs_, [](const auto& graph) {
    return graph->is_destroyed && read(graph->state->status->restarted) == 0;
  });
  return foreign_graphs_;
}

bool Monitor::has_foreign_graphs() const {
  const std::scoped_lock lock(foreign_mutex_);
  return std::ranges::any_of(foreign_graphs_, [](auto& graph) { return !graph->is_destroyed; });
}

std::optional<Error> Monitor::find_misuse() const {
  const auto has_restarted = [](auto& graph) { return read(graph->state->status->restarted) != 0; };
  if (read(status_.restarted) == 0 && std::ranges::none_of(foreign_graphs(), has_restarted)) {
    return std::nullopt;
  }
  return Error(MS_ERR_USAGE,
               "a request was started again before its wait had run; a captured graph must wait "
               "for every request that it starts, and must not run beside other uses of them");
}

void Monitor::abort(ms_device::Status::Abort level) {
  __atomic_store_n(&status_.abort, level, __ATOMIC_RELAXED);
  for (const auto& graph : foreign_graphs()) {
    __atomic_store_n(&graph->state->status->abort, level, __ATOMIC_RELAXED);
  }
}

void Monitor::note_launches(std::uint64_t count) {
  const bool was_idle = !has_launches_pending();
  launches_ += count;
  if (was_idle && (has_drivers_ || sampler_)) {
    ProgressThread::shared().wake();
  } else {
    ProgressThread::shared().alert();
  }
}

void Monitor::note_loop(const std::uint64_t* progress) {
  last_loop_ = progress;
  ProgressThread::shared().wake();
}

bool Monitor::has_launches_pending() const {
  const std::uint64_t* loop = last_loop_;
  // Acquire: orders the loop's end before our read of the count, which the loop has set back.
  const bool is_in_loop = loop != nullptr && __atomic_load_n(loop, __ATOMIC_ACQUIRE) % 2 == 0;
  return is_in_loop || read(status_.launches) < launches_;
}

std::uint64_t Monitor::relay(Stream& host_stream, Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  relays_.push_back({&host_stream, ticket});
  return ++relays_asked_;
}

void Monitor::pass_on_events() {
  while (!relays_.empty()) {
    const Relay relay = relays_.front();
    const bool has_failed = relay.stream->failure() != nullptr;
    if (relay.stream->completed() < relay.ticket) {
      if (has_failed) owner_.give_up_after(*relay.stream);
      return;
    }
    relays_.pop_front();
    // Release: orders the host queue's work before the word that lets the GPU go on.
    __atomic_store_n(&status_.followed, relays_asked_ - relays_.size(), __ATOMIC_RELEASE);
  }
}

// The awaited peer may itself be waiting for a transfer of ours that the transport has lost.
std::optional<Error> Monitor::find_fault() const {
  for (const auto& [request, image] : images_) {
    const Program::Diagnostics* diagnostics = image->program().diagnostics;  // a doorbell has none
    if (auto error = diagnostics != nullptr ? diagnostics->find_fault() : std::nullopt)
      return error;
  }
  return std::nullopt;
}

const Image* Monitor::image_awaited(const ms_device::Status& status) const {
  const auto image = images_.find(read(status.request));
  return read(status.report) != 0 && image != images_.end() ? image->second : nullptr;
}

// Waiting time is sampled: the lanes that are stuck now are charged for all of `span`.
void Monitor::charge(const ms_device::Status& status, Duration span) {
  const Image* image = image_awaited(status);
  const auto count = std::min<ms_device::u64>(read(status.lane_count), ms_device::kMostReported);
  for (std::size_t index = 0; image != nullptr && index < count; ++index) {
    const auto channel = static_cast<std::uint32_t>(read(status.channels[index]));
    const Program& program = image->program();
    program.stats->charge(channel, span / static_cast<int>(count));
    if (sampler_ && index + 1 == count) sampler_->blame(program.label.peer_on(channel), span);
  }
}

void Monitor::review(const ms_device::Status& status, Time now) {
  const auto report = read(status.report);
  const auto launches = read(status.launches);
  const auto progress = read(status.progress);
  const bool has_moved = launches != seen_.launches || progress != seen_.progress;
  const bool has_polled = report != seen_.report;
  seen_.report = report;
  seen_.launches = launches;
  seen_.progress = progress;
  if (has_moved) last_change_ = now;
  if (has_moved || report == 0) return stall_.clear();

  const Image* image = image_awaited(status);
  if (!has_polled || image == nullptr) return;
  const auto look = [&] {
    Stuck stuck{image->program().diagnostics, read(status.step), {}, read(status.lane_count)};
    for (std::size_t index = 0;
         index < std::min<std::size_t>(stuck.count, ms_device::kMostReported); ++index) {
      stuck.channels.push_back(static_cast<std::uint32_t>(read(status.channels[index])));
    }
    return stuck;
  };
  const auto error = stall_.review(now, look, [this] { return find_fault(); });
  if (!error) return;
  if (error->status() != MS_ERR_TIMEOUT) return owner_.give_up(*error);
  owner_.give_up(Error(MS_ERR_TIMEOUT, error->what(),
                       ". If some rank launches a kernel for the first time behind a wait, loading "
                       "it blocks that rank: warm up by running each kernel once before the loop"));
}

Need Monitor::attend() noexcept {
  if (owner_.has_failed()) {
    if (!std::exchange(has_announced_, true)) owner_.announce_failure();
    return Need::kNothing;
  }
  const Time now = Clock::now();
  owner_.watch_loops(now);
  const auto foreign = foreign_graphs();
  const bool is_idle = !has_launches_pending() && !owner_.has_unawaited() && foreign.empty();
  if (const auto misuse = find_misuse()) owner_.give_up(*misuse);
  if (sampler_) {
    const std::scoped_lock lock(mutex_);
    sampler_->sample();
  }
  if (is_idle) {
    stall_.clear();
    last_change_ = now;
    last_visit_ = {};
    return Need::kNothing;
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [driver, lanes] : drivers_) {
    if (!driver->drive()) continue;
    last_change_ = now;
    stall_.clear();
  }
  pass_on_events();

  // One stuck launch is enough to watch.
  const ms_device::Status* status = &status_;
  std::uint64_t launches = 0;
  for (const auto& graph : foreign) {
    const ms_device::Status& theirs = *graph->state->status;
    launches += read(theirs.launches);
    if (read(status->report) == 0 && read(theirs.report) != 0) status = &theirs;
  }
  if (std::exchange(launches_seen_, launches) != launches) last_change_ = now;
  if (const Time before = std::exchange(last_visit_, now); before != Time{}) {
    charge(*status, now - before);
  }
  review(*status, now);
  const bool is_on_the_path = !drivers_.empty() || !relays_.empty() || sampler_;
  return is_on_the_path && now - last_change_ < kSpinFor ? Need::kMore : Need::kWatch;
}

}  // namespace ms::gpu
