#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace ms {

// Calls MPI through the binding's table, on one private communicator, and throws MPI's errors.
class Mpi {
 public:
  using Handle = ms_mpi_handle;

  static constexpr int kMatchTag = 0;
  static constexpr int kLivenessTag = 1;
  static constexpr int kNicTag = 2;
  static constexpr int kFirstFreeTag = 3;

  struct Arrival {
    Handle message = 0;
    std::size_t bytes = 0;
  };

  explicit Mpi(const ms_mpi& table) : table_(table) {}

  [[nodiscard]] Handle comm() const { return table_.comm; }
  [[nodiscard]] bool thread_multiple() const { return table_.thread_multiple != 0; }
  [[nodiscard]] int tag_limit() const { return table_.tag_limit; }
  [[nodiscard]] int any_tag() const { return table_.any_tag; }

  [[nodiscard]] Handle send(std::span<const std::byte> data, int peer, int tag) const {
    return post("MPI_Isend", table_.isend, data, peer, tag);
  }
  [[nodiscard]] Handle send_synchronous(std::span<const std::byte> data, int peer, int tag) const {
    return post("MPI_Issend", table_.issend, data, peer, tag);
  }
  [[nodiscard]] Handle receive(std::span<std::byte> data, int peer, int tag) const {
    return post("MPI_Irecv", table_.irecv, data, peer, tag);
  }

  [[nodiscard]] std::optional<Arrival> probe(int tag) const {
    Arrival arrival;
    Status status;
    int found = 0;
    check("MPI_Improbe",
          table_.improbe(table_.any_source, tag, table_.comm, &found, &arrival.message, &status));
    if (found == 0) return std::nullopt;
    arrival.bytes = bytes_of(status);
    return arrival;
  }
  [[nodiscard]] Handle receive(void* data, Arrival arrival) const {
    return start("MPI_Imrecv", table_.imrecv, data, static_cast<int>(arrival.bytes), table_.byte,
                 &arrival.message);
  }

  [[nodiscard]] Handle barrier() const { return start("MPI_Ibarrier", table_.ibarrier, comm()); }

  [[nodiscard]] Handle maximum(std::span<const std::int64_t> own, std::int64_t* greatest) const {
    return start("MPI_Iallreduce", table_.iallreduce, own.data(), greatest,
                 static_cast<int>(own.size()), table_.int64, table_.max, comm());
  }

  // Unlike the other calls, this one blocks, and takes any communicator.
  template <class T>
  [[nodiscard]] std::vector<T> gather_all(const T& own, Handle comm, int size) const {
    std::vector<T> all(size);
    check("MPI_Allgather", table_.allgather(&own, sizeof own, table_.byte, all.data(), sizeof own,
                                            table_.byte, comm));
    return all;
  }

  // A finished request keeps testing true.
  bool test(Handle& request) const {
    Status status;
    int done = 0;
    check("MPI_Test", table_.test(&request, &done, &status));
    return done != 0;
  }
  // Returns the message's length once the receive has finished.
  std::optional<std::size_t> test_receive(Handle& request) const {
    Status status;
    int done = 0;
    check("MPI_Test", table_.test(&request, &done, &status));
    return done != 0 ? std::optional(bytes_of(status)) : std::nullopt;
  }
  void cancel(Handle& request) const { check("MPI_Cancel", table_.cancel(&request)); }

  // Makes a nonblocking call, whose last argument is the request, and returns that request.
  template <class Call, class... Arguments>
  [[nodiscard]] Handle start(std::string_view name, Call call, Arguments... arguments) const {
    Handle request = 0;
    check(name, call(arguments..., &request));
    return request;
  }

 private:
  using Status = std::array<std::uint64_t, 8>;  // larger than any library's MPI_Status

  void check(std::string_view call, int code) const {
    if (code == 0) return;
    std::string reason(4096, '\0');  // above any library's MPI_MAX_ERROR_STRING
    int length = 0;
    table_.error_string(code, reason.data(), &length);
    throw Error(MS_ERR_TRANSPORT, call, " failed: ", reason.c_str());
  }

  [[nodiscard]] std::size_t bytes_of(const Status& status) const {
    int bytes = 0;
    check("MPI_Get_count", table_.get_count(&status, table_.byte, &bytes));
    return static_cast<std::size_t>(bytes);
  }

  template <class Call, class Byte>
  Handle post(std::string_view name, Call call, std::span<Byte> data, int peer, int tag) const {
    return start(name, call, data.data(), static_cast<int>(data.size()), table_.byte, peer, tag,
                 comm());
  }

  ms_mpi table_;
};

}  // namespace ms
