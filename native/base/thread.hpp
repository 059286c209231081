#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace ms {

// Starts a named thread that leaves the process's signals, such as Ctrl-C, to the user's threads.
template <class Body>
std::thread spawn(const char* name, Body body) {
  return std::thread([name, body = std::move(body)]() mutable {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGUSR1, SIGUSR2, SIGCHLD}) {
      sigaddset(&signals, signal);
    }
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace ms
