#pragma once

#include <mutex>

#include "mpistream_core.h"
#include "transport/proxy/iteration_tracker.hpp"
#include "transport/proxy/path.hpp"

namespace ms::proxy {

// The limit on the bytes that one communicator has sent from this rank and not had credited.
//
// A first-in, first-out link is shared in proportion to what its users keep in its queue. So the
// window is the path's capacity and a few segments to queue: under MLCC more as the iteration goes
// on, and below another communicator's priority as few as keep the link busy.
class Window {
 public:
  static constexpr std::size_t kLargestSegment = std::size_t{1} << 30;  // MPI 3 counts in ints

  // One large message, from its start to its end.
  class Flow {
   public:
    Flow(Window& window, std::size_t bytes);
    Flow(const Flow&) = delete;
    Flow& operator=(const Flow&) = delete;
    ~Flow();

    // Its receiver is ready, so lower priorities now make way for it.
    void claim_link();

    // Decides whether it goes to MPI in one piece, which needs no credits.
    bool goes_whole();

    [[nodiscard]] std::size_t segment() const;
    // Takes room for a segment, if there is any.
    bool admit(std::size_t bytes, Time now);
    void credit(std::size_t bytes, Time sent, Time now, Duration unpolled, std::size_t peer_window);
    // Gives back the room of a receiver that has gone quiet, so that it cannot hold up the others.
    void step_aside();

   private:
    void give_back();

    Window& window_;
    std::size_t unsent_;
    std::size_t held_ = 0;
    std::size_t given_back_ = 0;  // and not yet credited
    std::size_t peer_window_ = 0;
    bool claims_link_ = false;
    bool has_begun_ = false;
    bool is_counted_whole_ = false;
  };

  explicit Window(const ms_sharing& sharing);
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window();

  [[nodiscard]] bool applies() const;
  // Its size, or 0 if this rank is sending nothing through it.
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
  std::size_t flows_ = 0;  // that have begun
  std::size_t unsent_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t whole_ = 0;  // takes no room from segments, as its receivers may not have started
  Time last_event_{};      // a credit, or the end of a gap
};

}  // namespace ms::proxy
