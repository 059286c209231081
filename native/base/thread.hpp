// Starts named threads that leave the process's signals, such as Ctrl-C, to the user's threads.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/mapping_budget.hpp"

namespace ms {

template <class Body>
std::thread spawn(const char* name, Body body) try {
  constexpr long kMappings = 4;  // the stack, its guard page, and what the caller allocates
  if (const auto shortage = mapping_budget::take(kMappings)) {
    throw Error(MS_ERR_MEMORY, "cannot start a thread: ", *shortage);
  }
  return std::thread([name, body = std::move(body)]() mutable {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGUSR1, SIGUSR2, SIGCHLD}) {
      sigaddset(&signals, signal);
    }
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
    mapping_budget::note_release();
  });
} catch (const std::system_error& error) {
  throw Error(MS_ERR_MEMORY, "cannot start a thread (see ulimit -u and -v): ", error.what());
}

}  // namespace ms
