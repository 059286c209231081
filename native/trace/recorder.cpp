#include "trace/recorder.hpp"

namespace ms::trace {
namespace {

constexpr std::size_t kMostNames = 4096;
constexpr std::size_t kLongestName = 100;
constexpr std::size_t kMostSizedOperations = 256;

std::string_view shortened(std::string_view utf8) {
  std::size_t length = std::min(utf8.size(), kLongestName);
  while (length > 0 && length < utf8.size() && (utf8[length] & 0xC0) == 0x80) --length;
  return utf8.substr(0, length);
}

void add_by_world_rank(Flows& totals, const FlowSource& source,
                       const std::vector<int>& world_ranks) {
  for (const auto& [party, flow] : source.totals()) {
    const int peer = party.peer == FlowKey::kLibrary ? party.peer : world_ranks[party.peer];
    totals[{peer, party.is_send}].add(flow);
  }
}

}  // namespace

Recorder& Recorder::turn_on() {
  static auto* const recorder = new Recorder;           // outlives static destructors
  instance.store(recorder, std::memory_order_release);  // Orders construction before get().
  return *recorder;
}

Name Recorder::name(std::string_view text) {
  text = shortened(text);
  const std::scoped_lock lock(mutex_);
  if (const auto known = names_.find(text); known != names_.end()) return known->second;
  if (past_.names.size() == kMostNames) return 0;
  past_.names.emplace_back(text);
  return names_[past_.names.back()] = static_cast<Name>(past_.names.size() - 1);
}

std::uint16_t Recorder::operation(std::string_view name, std::optional<std::uint64_t> bytes) {
  const std::scoped_lock lock(mutex_);
  auto& all = past_.operations;
  const auto find = [&] {
    const auto is_it = [&](const Operation& one) { return one.name == name && one.bytes == bytes; };
    return static_cast<std::uint16_t>(std::ranges::find_if(all, is_it) - all.begin());
  };
  if (find() == all.size() && all.size() >= kMostSizedOperations) bytes.reset();
  if (find() == all.size()) all.push_back({std::string(name), bytes});
  return find();
}

Slot Recorder::open(const Span& span) {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) {
    free_.push_back(static_cast<Slot>(open_.size()));
    open_.emplace_back();
  }
  const Slot slot = free_.back();
  free_.pop_back();
  open_[slot] = span;
  const Time now = open_[slot].begin = Clock::now();
  if (past_.first == Time{}) past_.first = now;
  if (span.kind == Span::Kind::kWait && open_waits_++ == 0) waiting_since_ = now;
  past_.has_samples |= span.is_on_gpu;
  return slot;
}

void Recorder::close(Slot slot, bool is_finished) {
  const std::scoped_lock lock(mutex_);
  close_locked(slot, is_finished, Clock::now());
}

void Recorder::close_locked(Slot slot, bool is_finished, Time now) {
  Span& span = open_[slot];
  span.is_finished = is_finished;
  span.end = past_.last = now;
  if (span.kind == Span::Kind::kWait && --open_waits_ == 0) {
    past_.waiting += span.end - waiting_since_;
  } else if (span.kind == Span::Kind::kRequest && is_finished) {
    past_.operations[span.operation].latencies.add((span.end - span.begin) / 1ns);
  }
  if (past_.spans.size() < kMostSpans) past_.spans.emplace_back();
  past_.spans[past_.ended++ % kMostSpans] = span;
  span.queue = 0;
  free_.push_back(slot);
}

void Recorder::abandon(std::uint32_t queue) {
  const std::scoped_lock lock(mutex_);
  const Time now = Clock::now();  // The spans share one end, so that they still nest.
  for (Slot slot = 0; slot < open_.size(); ++slot) {
    if (open_[slot].queue == queue) close_locked(slot, false, now);
  }
}

void Recorder::blame(Slot wait, int peer) {
  const std::scoped_lock lock(mutex_);
  open_[wait].peer = peer;
}

void Recorder::note_unseen(std::uint64_t starts) {
  const std::scoped_lock lock(mutex_);
  past_.unseen += starts;
  past_.has_samples = true;
}

void Recorder::add(const FlowSource& source, const std::vector<int>& world_ranks) {
  const std::scoped_lock lock(mutex_);
  source_[&source] = &world_ranks;
}

void Recorder::remove(const FlowSource& source) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = source_.extract(&source)) {
    add_by_world_rank(past_.flows, source, *known.mapped());
  }
}

History Recorder::history() const {
  History history;
  history.spans.reserve(kMostSpans + 64);  // Leave room for the open spans too.
  const std::scoped_lock lock(mutex_);
  history = past_;
  for (const auto& [source, ranks] : source_) add_by_world_rank(history.flows, *source, *ranks);
  if (past_.ended > kMostSpans) {
    const auto oldest = static_cast<std::ptrdiff_t>(past_.ended % kMostSpans);
    std::ranges::rotate(history.spans, history.spans.begin() + oldest);
  }
  const Time now = Clock::now();
  for (const Span& span : open_) {
    if (span.queue == 0) continue;
    history.spans.emplace_back(span).end = history.last = now;
    ++history.ended;
  }
  if (open_waits_ > 0) history.waiting += now - waiting_since_;
  return history;
}

bool Recorder::has_news_since(std::uint64_t ended) const {
  const std::scoped_lock lock(mutex_);
  return past_.ended != ended || free_.size() < open_.size();
}

}  // namespace ms::trace
