#include "link.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>

#include "pool.hpp"
#include "support.hpp"

namespace cxi_model {
namespace {

[[noreturn]] void fail(const char* call) { give_up(call + (": " + std::string(strerror(errno)))); }

sockaddr_un name_of(uint32_t process) {
  sockaddr_un name{AF_UNIX, {}};
  std::snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "cxi-model-%" PRIx64 "-%" PRIu32,
                pool::job(), process);
  return name;
}

int open_socket() {
  int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (opened < 0) fail("socket");
  return opened;
}

}  // namespace

int Link::listen() {
  int listener = open_socket();
  auto name = name_of(pool::process());
  if (bind(listener, reinterpret_cast<sockaddr*>(&name), sizeof name)) fail("bind");
  if (::listen(listener, SOMAXCONN)) fail("listen");
  return listener;
}

int Link::accept(int listener) {
  int accepted = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (accepted < 0) {
    if (errno != EAGAIN && errno != ECONNABORTED) fail("accept");
    return -1;
  }
  // Abstract names have no permissions, and a peer can write to this process's memory.
  ucred peer;
  socklen_t length = sizeof peer;
  if (!getsockopt(accepted, SOL_SOCKET, SO_PEERCRED, &peer, &length) && peer.uid == geteuid()) {
    return accepted;
  }
  close(accepted);
  return -1;
}

int Link::connect(uint32_t process) {
  int opened = open_socket();
  auto name = name_of(process);
  if (::connect(opened, reinterpret_cast<sockaddr*>(&name), sizeof name) == 0) return opened;
  close(opened);
  return -1;
}

Link::~Link() { close(socket_); }

void Link::put(const void* bytes, size_t length) {
  const auto* first = static_cast<const char*>(bytes);
  out_.insert(out_.end(), first, first + length);
}

void Link::send() {
  while (sent_ < out_.size()) {
    ssize_t sent = ::send(socket_, out_.data() + sent_, out_.size() - sent_, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) return;
    if (sent < 0) break;  // The peer is gone; receive() says so after its last replies.
    sent_ += sent;
  }
  out_.clear();
  sent_ = 0;
}

bool Link::receive() {
  in_.erase(in_.begin(), in_.begin() + consumed_);
  consumed_ = 0;
  static char chunk[1 << 18];
  ssize_t length = recv(socket_, chunk, sizeof chunk, 0);
  if (length <= 0) return length < 0 && errno == EAGAIN;
  in_.insert(in_.end(), chunk, chunk + length);
  return true;
}

}  // namespace cxi_model
