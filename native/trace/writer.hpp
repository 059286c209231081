// Keeps the rank's trace file up to date. A launcher or a batch system may kill the rank at any
// time, so a background thread rewrites the file now and then. Any thread may call the writer.
#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <string_view>

#include "trace/format.hpp"

namespace ms::trace {

class TraceWriter {
 public:
  static TraceWriter& get();

  // Starts recording and writes the file, or throws. After one success, further calls do nothing.
  void open(const std::filesystem::path& folder, int rank, int ranks);
  // Aligns the clocks (alignment.hpp). It is collective over all the ranks of the run.
  void align(const Mpi& mpi, int rank, int size, Duration timeout);

  // These write the file at once, if it is open.
  void note_failure(std::string_view failure) noexcept;
  void end(std::string_view failure);

 private:
  [[nodiscard]] bool is_open() const;
  void write();
  void keep_writing();

  std::atomic<int> process_{0};  // the pid of the process that opened the file
  std::mutex mutex_;
  std::filesystem::path folder_;
  Heading heading_;
  std::string last_failure_;
  std::uint64_t spans_written_ = 0;
  Duration last_cost_{};
};

}  // namespace ms::trace
