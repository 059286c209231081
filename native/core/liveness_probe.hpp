// Tells a late rank from a dead one across a network. The progress thread answers probes whatever
// its rank is doing, which needs MPI_THREAD_MULTIPLE. Any thread may call it.
#pragma once

#include <mutex>
#include <set>

#include "base/clock.hpp"
#include "base/progress_thread.hpp"
#include "core/mailbox.hpp"

namespace ms {

class LivenessProbe final : private ProgressThread::Client, NonCopyable {
 public:
  LivenessProbe(const Mpi& mpi, int rank, int size);
  ~LivenessProbe();

  void call(int peer);
  // Returns whether the peer has yet to answer the last call().
  bool is_silent(int peer);

  // Stops answering in the background. Repeat it until it returns true, when all sends are done.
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
