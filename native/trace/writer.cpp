#include "trace/writer.hpp"

#include <unistd.h>

#include <fstream>

#include "base/thread.hpp"

namespace ms::trace {
namespace {

constexpr Duration kShortestRest = 1s;
constexpr Duration kLongestRest = 60s;
constexpr int kRestPerWrite = 100;  // so that writing takes one percent of the time

// The trace's origin. It precedes every span, and is early enough for all ranks' lives to overlap.
const Time loaded_at = Clock::now();

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Error unwritable(const std::filesystem::path& folder, const std::error_code& cause) {
  return Error(MS_ERR_USAGE, "MPISTREAM_TRACE: cannot write in ", folder.string(), ": ",
               cause.message());
}

}  // namespace

TraceWriter& TraceWriter::get() {
  static auto* const writer = new TraceWriter;  // outlives static destructors
  return *writer;
}

bool TraceWriter::is_open() const { return process_ == getpid(); }

void TraceWriter::open(const std::filesystem::path& folder, int rank, int ranks) {
  Recorder::turn_on();
  const std::scoped_lock lock(mutex_);
  if (is_open()) return;
  std::error_code error;
  folder_ = std::filesystem::absolute(folder, error);
  if (!error) std::filesystem::create_directories(folder_, error);
  if (error) throw unwritable(folder, error);
  heading_ = {rank, ranks, host_name(), Anchor::local(), loaded_at};
  write();
  spawn("ms-trace", [this] { keep_writing(); }).detach();
  process_ = getpid();
}

void TraceWriter::align(const Mpi& mpi, int rank, int size, Duration timeout) {
  std::unique_lock lock(mutex_);
  const Anchor before = heading_.anchor;
  lock.unlock();
  const Anchor after = trace::align(mpi, rank, size, before, timeout);
  lock.lock();
  heading_.anchor = after;
  if (after.run != before.run) write();
}

void TraceWriter::note_failure(std::string_view failure) noexcept {
  if (!is_open()) return;
  try {
    const std::scoped_lock lock(mutex_);
    if (last_failure_ == failure) return;  // A failed queue reports it at every call.
    last_failure_ = failure;
    if (heading_.failure.empty()) heading_.failure = failure;
    write();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): end() reports it
  }
}

void TraceWriter::end(std::string_view failure) {
  if (!is_open()) return;
  const std::scoped_lock lock(mutex_);
  const bool is_written = heading_.has_ended && !Recorder::get()->has_news_since(spans_written_);
  if (is_written && failure.empty()) return;
  if (heading_.failure.empty()) heading_.failure = failure;
  heading_.has_ended = true;
  write();
}

void TraceWriter::write() {
  const Time began = Clock::now();
  const History history = Recorder::get()->history();
  const std::string name = "rank-" + std::to_string(heading_.rank) + ".json";
  const auto draft = folder_ / text('.', name, '-', getpid(), ".part");
  std::error_code error;
  std::ofstream out(draft);
  if (out) {
    write_json(out, heading_, history);
    out.close();
  }
  if (out) {
    std::filesystem::rename(draft, folder_ / name, error);
  } else {
    error.assign(errno != 0 ? errno : EIO, std::generic_category());
  }
  last_cost_ = Clock::now() - began;
  if (error) {
    unlink(draft.c_str());
    throw unwritable(folder_, error);
  }
  spans_written_ = history.ended;
}

void TraceWriter::keep_writing() {
  std::unique_lock lock(mutex_);
  while (!heading_.has_ended) {
    const Duration rest = std::clamp(kRestPerWrite * last_cost_, kShortestRest, kLongestRest);
    lock.unlock();
    std::this_thread::sleep_for(rest);
    lock.lock();
    try {
      if (!heading_.has_ended && Recorder::get()->has_news_since(spans_written_)) write();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): end() reports it
    }
  }
}

}  // namespace ms::trace
