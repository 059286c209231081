#pragma once

#include <mutex>
#include <set>

#include "base/clock.hpp"
#include "base/progress_thread.hpp"
#include "core/mailbox.hpp"

namespace ms {

// Tells a rank that is merely late from one that is gone, across a network. The progress thread
// answers for its rank, whatever that is doing. Needs MPI_THREAD_MULTIPLE.
class LivenessProbe final : private ProgressThread::Client {
 public:
  LivenessProbe(const Mpi& mpi, int rank, int size);
  LivenessProbe(const LivenessProbe&) = delete;
  LivenessProbe& operator=(const LivenessProbe&) = delete;
  ~LivenessProbe();

  void call(int peer);
  // Whether it has not answered the last call.
  bool is_silent(int peer);

  // Makes no more messages. Repeat until true, which it is once those that it has made have left.
  bool stop();

 private:
  Need attend() noexcept override;
  void exchange() noexcept;

  const int rank_;
  const int size_;
  std::mutex mutex_;
  Mailbox mailbox_;
  std::set<int> silent_;
  bool is_stopped_ = false;
  Time next_visit_{};
};

}  // namespace ms
