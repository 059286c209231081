// The wire between the processes' NICs: buffered Unix stream sockets. Their names are abstract, so
// they leave no files, and a process that dies closes them.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "nic.hpp"

namespace cxi_model {

// Requests go one way and their replies come back in the same order.
class Link {
 public:
  static int listen();
  static int accept(int listener);       // Gives -1 when nobody is waiting.
  static int connect(uint32_t process);  // Gives -1 when the process is gone.

  explicit Link(int socket) : socket_(socket) {}
  Link(const Link&) = delete;
  ~Link();

  int socket() const { return socket_; }

  void put(const void* bytes, size_t length);
  void send();
  bool has_unsent() const { return !out_.empty(); }

  bool receive();  // False once the other end has closed and all it sent has been read.
  std::span<const char> received() const { return std::span(in_).subspan(consumed_); }
  void consume(size_t length) { consumed_ += length; }

  uint32_t peer = 0;  // Zero on a link that a peer opened.
  std::deque<Operation*> awaiting_reply;
  std::deque<Reply> replies;  // Not sent yet.

 private:
  int socket_;
  std::vector<char> in_, out_;
  size_t consumed_ = 0, sent_ = 0;
};

}  // namespace cxi_model
