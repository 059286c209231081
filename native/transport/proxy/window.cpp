#include "transport/proxy/window.hpp"

#include <atomic>

namespace ms::proxy {
namespace {

// Counts communicators or messages across the process, by priority.
class Census {
 public:
  void add(ms_priority priority, int change) {
    counts_[priority - MS_PRIORITY_LOW].fetch_add(change, std::memory_order_relaxed);
  }

  [[nodiscard]] bool has_above(ms_priority priority) const {
    return std::any_of(counts_.begin() + (priority - MS_PRIORITY_LOW) + 1, counts_.end(),
                       [](const auto& count) { return count.load(std::memory_order_relaxed) > 0; });
  }

 private:
  std::array<std::atomic<int>, MS_PRIORITY_HIGH - MS_PRIORITY_LOW + 1> counts_{};
};

Census communicators;
Census large_messages;

// Two segments keep the link busy: one is on it, and one waits behind.
constexpr double kFewestSegments = 2;
// MLCC's smallest factor is usually a quarter, which must still give kFewestSegments.
constexpr double kSegmentsAtFactorOne = 4 * kFewestSegments;

}  // namespace

Window::Window(const ms_sharing& sharing) : sharing_(sharing) {
  communicators.add(sharing_.priority, 1);
}

Window::~Window() { communicators.add(sharing_.priority, -1); }

bool Window::applies() const { return has_mlcc() || communicators.has_above(sharing_.priority); }

std::size_t Window::size() const {
  double segments = kFewestSegments;
  if (has_mlcc()) {
    const double progress = iterations_.progress(outstanding());
    const double factor = sharing_.slope * progress + sharing_.intercept;
    segments = std::max(segments, kSegmentsAtFactorOne * factor);
  }
  return path_.capacity() +
         static_cast<std::size_t>(segments * static_cast<double>(path_.segment()));
}

std::size_t Window::size_in_use() const {
  const std::scoped_lock lock(mutex_);
  return flows_ > 0 ? size() : 0;
}

void Window::note_sending(Time now) {
  if (in_flight_ > 0) return;
  if (whole_ == 0 && last_event_ != Time{}) iterations_.resume(now - last_event_);
  last_event_ = std::max(now, last_event_);
}

Window::Flow::Flow(Window& window, std::size_t bytes) : window_(window), unsent_(bytes) {}

void Window::Flow::claim_link() {
  if (!std::exchange(claims_link_, true)) large_messages.add(window_.sharing_.priority, 1);
}

Window::Flow::~Flow() {
  if (claims_link_) large_messages.add(window_.sharing_.priority, -1);
  if (!has_begun_ && !is_counted_whole_) return;
  const std::scoped_lock lock(window_.mutex_);
  if (is_counted_whole_) {
    window_.whole_ -= unsent_;
    window_.iterations_.acknowledge(unsent_);
    if (window_.in_flight_ == 0) window_.last_event_ = Clock::now();
  } else {
    give_back();
    window_.unsent_ -= unsent_;
    --window_.flows_;
  }
}

// The window would not hold back a message that fits in it, so credits would only cost time. Such a
// message still goes in segments when the path's estimate is stale, to refresh it.
bool Window::Flow::goes_whole() {
  if (unsent_ > kLargestSegment) return false;
  if (!window_.applies()) return true;
  if (large_messages.has_above(window_.sharing_.priority)) return false;
  const std::scoped_lock lock(window_.mutex_);
  const Time now = Clock::now();
  window_.note_sending(now);
  is_counted_whole_ =
      window_.path_.is_known(now) && window_.outstanding() + unsent_ <= window_.size();
  if (is_counted_whole_) window_.whole_ += unsent_;
  return is_counted_whole_;
}

std::size_t Window::Flow::segment() const {
  const std::scoped_lock lock(window_.mutex_);
  return window_.applies() ? std::min(window_.path_.segment(), kLargestSegment) : kLargestSegment;
}

bool Window::Flow::admit(std::size_t bytes, Time now) {
  const std::scoped_lock lock(window_.mutex_);
  if (!std::exchange(has_begun_, true)) {
    ++window_.flows_;
    window_.unsent_ += unsent_;
  }
  if (given_back_ > 0) return false;
  window_.note_sending(now);
  if (window_.in_flight_ > 0 && window_.applies()) {
    if (large_messages.has_above(window_.sharing_.priority)) return false;
    // Our credits queue behind the receiver's own data. If our window were smaller than the
    // receiver's, our direction of the link would be partly idle.
    const std::size_t size = std::max(window_.size(), peer_window_);
    if (window_.in_flight_ + bytes / 2 > size || held_ * window_.flows_ >= size) return false;
  }
  unsent_ -= bytes;
  window_.unsent_ -= bytes;
  held_ += bytes;
  window_.in_flight_ += bytes;
  return true;
}

void Window::Flow::credit(std::size_t bytes, Time sent, Time now, Duration unpolled,
                          std::size_t peer_window) {
  const std::scoped_lock lock(window_.mutex_);
  peer_window_ = peer_window;
  now = std::max(now, window_.last_event_);  // another thread may have read the clock later
  const Duration busy = now - std::exchange(window_.last_event_, now);
  window_.iterations_.acknowledge(bytes);
  if (given_back_ > 0) {
    given_back_ -= bytes;
    return;
  }
  held_ -= bytes;
  window_.in_flight_ -= bytes;
  window_.path_.learn({bytes, now, busy, now - sent, unpolled});
}

void Window::Flow::release_window() {
  const std::scoped_lock lock(window_.mutex_);
  give_back();
}

void Window::Flow::give_back() {
  window_.in_flight_ -= held_;
  given_back_ += std::exchange(held_, 0);
}

}  // namespace ms::proxy
