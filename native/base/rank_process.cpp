#include "base/rank_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "base/error.hpp"
#include "base/thread.hpp"

namespace ms::rank_process {
namespace {

std::atomic<bool> is_rank{false};
std::atomic<bool> is_exit_due{false};
int own_rank = 0;
int job_size = 0;
int launcher_socket = -1;

// MPICH's launcher learns that a rank has gone when this socket closes, so no child may keep it.
int find_launcher_socket() {
  const char* number = std::getenv("PMI_FD");
  int descriptor = -1;
  if (number != nullptr) std::from_chars(number, number + std::strlen(number), descriptor);
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? descriptor : -1;
}

// The launcher would miss the end of a rank whose new child still had the socket. So after a fork
// the parent waits for this pipe to close, which the child does once it has dropped the socket.
thread_local std::array<int, 2> handover{-1, -1};

void prepare_fork() {
  handover = {-1, -1};
  if (is_rank && launcher_socket >= 0) static_cast<void>(pipe2(handover.data(), O_CLOEXEC) == 0);
}

void await_child() {
  constexpr int kPatienceMilliseconds = 2000;
  if (handover[0] < 0) return;
  const int forks_error = errno;
  close(handover[1]);
  pollfd end{.fd = handover[0]};
  while (poll(&end, 1, kPatienceMilliseconds) < 0 && errno == EINTR) {
  }
  close(handover[0]);
  errno = forks_error;
}

void become_child() {
  if (!is_rank.exchange(false)) return;
  is_child = true;
  if (launcher_socket < 0) return;
  // /dev/null takes over the descriptor's number, because MPI still refers to it.
  const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (nothing >= 0) dup3(nothing, launcher_socket, O_CLOEXEC);
  close(nothing >= 0 ? nothing : launcher_socket);
  for (const int end : handover) {
    if (end >= 0) close(end);
  }
}

// Without this, MPICH's launcher would kill the other ranks silently, and could report success.
void report_exit(int status, void*) {
  if (!is_rank) return;
  std::fprintf(stderr,
               "mpistream: rank %d called exit(%d) without MPI_Finalize, which ends the job\n",
               own_rank, status);
  std::fflush(nullptr);
  if (status % 256 == 0) _exit(1);
}

// Any exit handler or destructor may still finalize MPI, so we add a handler now, which runs last.
[[gnu::destructor]] void watch_exit() {
  if (is_rank && job_size > 1) on_exit(report_exit, nullptr);
}

}  // namespace

void begin(int rank, int size) {
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork(prepare_fork, await_child, become_child); });
  own_rank = rank;
  job_size = size;
  launcher_socket = find_launcher_socket();
  if (launcher_socket >= 0) fcntl(launcher_socket, F_SETFD, FD_CLOEXEC);
  is_rank = true;
}

void end() { is_rank = false; }

void throw_in_child() {
  throw Error(MS_ERR_USAGE,
              "a forked child is not a rank, and cannot communicate; do that in its parent");
}

void exit_after(Duration delay, int status) {
  is_exit_due = true;
  spawn("ms-exit", [delay, status] {
    for (Stopwatch watch(delay); is_exit_due; std::this_thread::sleep_for(20ms)) {
      if (watch.has_expired(Clock::now())) _exit(status);
    }
  }).detach();
}

void call_off_exit() { is_exit_due = false; }

}  // namespace ms::rank_process
