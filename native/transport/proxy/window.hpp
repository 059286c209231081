// Limits the bytes that one communicator has sent from this rank without a credit. Thread-safe.
//
// A first-in, first-out link is shared in proportion to what its users keep in its queue. So the
// window is the path's capacity plus a few segments to queue. Under MLCC their number grows through
// the iteration. Below another communicator's priority, they are just enough to fill the link.
#pragma once

#include <mutex>

#include "base/lifetime.hpp"
#include "mpistream_core.h"
#include "transport/proxy/iteration_tracker.hpp"
#include "transport/proxy/path.hpp"

namespace ms::proxy {

class Window : NonCopyable {
 public:
  static constexpr std::size_t kLargestSegment = std::size_t{1} << 30;  // MPI 3 counts in ints

  // One large message's share of the window, from the message's start to its end.
  class Flow : NonCopyable {
   public:
    Flow(Window& window, std::size_t bytes);
    ~Flow();

    // Call this once the receiver is ready. Lower priorities then make way for the message.
    void claim_link();

    // Decides whether the message goes to MPI in one piece, which needs no credits.
    bool goes_whole();

    [[nodiscard]] std::size_t segment() const;
    // Takes room in the window for a segment. Returns false if there is none.
    bool admit(std::size_t bytes, Time now);
    void credit(std::size_t bytes, Time sent, Time now, Duration unpolled, std::size_t peer_window);
    // Gives back the room of a message whose receiver is silent, so that it holds up no others.
    void release_window();

   private:
    void give_back();

    Window& window_;
    std::size_t unsent_;
    std::size_t held_ = 0;
    std::size_t given_back_ = 0;  // bytes that release_window() gave back, and that await credit
    std::size_t peer_window_ = 0;
    bool claims_link_ = false;
    bool has_begun_ = false;
    bool is_counted_whole_ = false;
  };

  explicit Window(const ms_sharing& sharing);
  ~Window();

  [[nodiscard]] bool applies() const;
  // Returns the window's size, or 0 if this rank is sending no segments through it.
  [[nodiscard]] std::size_t size_in_use() const;

 private:
  [[nodiscard]] bool has_mlcc() const { return sharing_.intercept > 0; }
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::size_t outstanding() const { return unsent_ + in_flight_ + whole_; }
  void note_sending(Time now);

  ms_sharing sharing_;
  mutable std::mutex mutex_;
  Path path_;
  IterationTracker iterations_;
  std::size_t flows_ = 0;  // flows that have begun to send segments
  std::size_t unsent_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t whole_ = 0;  // Bytes sent whole. They take no room, as their receivers may be late.
  Time last_event_{};      // when the last credit came, or the last gap ended
};

}  // namespace ms::proxy
