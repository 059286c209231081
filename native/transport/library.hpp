// Runs one of the MPI library's nonblocking collectives from a stream, as the proxy runs messages.
// The source lane raises a flag, drive() posts the call, and the target lane takes the result.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/mpi.hpp"
#include "transport/wire_buffer.hpp"

namespace ms {

class LibraryCall final : public Driver, public std::enable_shared_from_this<LibraryCall> {
 public:
  LibraryCall(const Mpi& mpi, int ranks, const ms_library_call& call, Message source,
              Message target);

  [[nodiscard]] Lane source_lane();
  [[nodiscard]] Lane target_lane();

  bool drive() noexcept override;
  void check();             // Throws if MPI has failed.
  bool hang_up() noexcept;  // Returns whether MPI still holds the buffers.

 private:
  struct Flags {
    alignas(kCacheLine) std::uint64_t started;
    alignas(kCacheLine) std::uint64_t finished;
  };

  [[nodiscard]] Mpi::Handle post() const;
  void advance();

  const Mpi& mpi_;
  int ranks_;
  ms_library_call call_;
  Message source_;
  Message target_;
  WireBuffer source_buffer_;
  WireBuffer target_buffer_;
  FlagPage<Flags> flags_;

  std::mutex mutex_;
  std::uint64_t posted_ = 0;
  std::optional<Mpi::Handle> request_;
  std::optional<Error> error_;
  bool has_hung_up_ = false;
  std::shared_ptr<LibraryCall> kept_for_mpi_;
};

}  // namespace ms
