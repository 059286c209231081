#pragma once

#include <filesystem>
#include <mutex>
#include <string_view>

#include "trace/format.hpp"

namespace ms::trace {

// Keeps the rank's file up to date. A launcher kills the other ranks when one fails, and a batch
// system kills them all, so a thread rewrites the file now and then.
class TraceWriter {
 public:
  static TraceWriter& get();

  // Starts recording and writes the file, or throws. Once it has succeeded it does nothing.
  void open(const std::filesystem::path& folder, int rank, int ranks);
  // Collective, on all the ranks of the run.
  void align(const Mpi& mpi, int rank, int size, Duration timeout);

  // These write the file at once, if it is open.
  void note_failure(std::string_view failure) noexcept;
  void end(std::string_view failure);

 private:
  [[nodiscard]] bool is_open() const;
  void write();
  void keep_writing();

  std::atomic<int> process_{0};  // that opened it
  std::mutex mutex_;
  std::filesystem::path folder_;
  Heading heading_;
  std::string last_failure_;
  std::uint64_t spans_written_ = 0;
  Duration last_cost_{};
};

}  // namespace ms::trace
