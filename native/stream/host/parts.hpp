// A partitioned request on the host. Each group's lane is an execution of its own, which any thread
// may advance: a kernel's in pready or parrived, the stream's in a wait, or the progress thread.
#pragma once

#include <atomic>

#include "stream/host/execution.hpp"
#include "stream/partitions.hpp"

namespace ms {

class HostParts final : public Partitions {
 public:
  HostParts(Layout layout, std::vector<Lane> groups);

  [[nodiscard]] mpistream_handle handle() const override {
    return reinterpret_cast<mpistream_handle>(&entry_);
  }
  void attach(Stream* stream, const Executable* executable) override {
    executable_ = executable;
    stream_ = stream;
  }

 private:
  class Group final : public Driver {
   public:
    enum class Marked : std::uint8_t { kIncomplete, kHeld, kSent };

    Group(const HostParts& owner, Lane lane, std::uint64_t* settled, std::uint64_t members);

    // Counts the mark of one of its parts, and sends the group after the last.
    Marked mark(std::uint64_t start);
    bool drive() noexcept override;
    void prefetch(std::uint64_t start) const;
    [[nodiscard]] bool has_finished(std::uint64_t start) const;

   private:
    void settle();

    const HostParts& owner_;
    Gate gate_;
    std::uint64_t slots_;
    Execution execution_;
    std::uint64_t* settled_;
    std::uint64_t members_;
    std::atomic<std::uint64_t> marks_{0};
    std::atomic<std::uint64_t> sent_{0};  // only from then on may drive() touch a send
    std::atomic<bool> is_driven_{false};
  };

  struct Entry {
    mpistream_host_calls calls;
    HostParts* parts;
  };

  template <bool (HostParts::*Method)(std::int64_t)>
  static bool call(mpistream_handle handle, long long part) noexcept;

  std::vector<Lane> group_lanes() override;
  void prefetch_after(const std::uint64_t* settled, std::uint64_t start) const;
  bool claim(std::int64_t part, std::uint64_t number);
  bool ready(std::int64_t part);
  void catch_up(Group::Marked latest, std::uint64_t number);
  bool arrived(std::int64_t part);
  bool wait(std::int64_t part);
  bool is_in_order(std::int64_t part, bool is_send);
  bool refuse(mpistream_private::Misuse misuse, std::int64_t part);
  std::optional<std::uint32_t> missing_group(std::int64_t part);
  [[nodiscard]] std::uint64_t start() const { return __atomic_load_n(started_, __ATOMIC_RELAXED); }

  const Entry entry_;
  std::vector<std::unique_ptr<Group>> groups_;
  std::atomic<Stream*> stream_{nullptr};
  std::atomic<const Executable*> executable_{nullptr};
  std::atomic<bool> is_misused_{false};
  std::atomic<std::uint64_t> held_in_{0};  // the start in which a group could not leave at once
  // The thread that has marked parts, and in which start.
  std::atomic<const void*> marker_{nullptr};
  std::atomic<std::uint64_t> marker_start_{0};
  std::atomic<bool> has_many_markers_{false};
};

}  // namespace ms
