// The state of a partitioned request that its kernels share with its stream.
//
// The sender's parts travel in groups, each an ordinary message with a lane of its own. A kernel
// takes a group's lane as far as it can (include/mpistream/device.h), and the wait does the rest.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "base/pages.hpp"
#include "mpistream/device.h"
#include "stream/program.hpp"

namespace ms {

class Stream;

class Partitions : NonCopyable {
 public:
  struct Layout {
    std::string name;
    bool is_send = false;
    Region buffer;  // as bytes
    std::uint64_t parts = 0;
    std::uint64_t part_bytes = 0;
    std::uint64_t group_parts = 1;  // of the sender's; the last group may have fewer
    std::uint64_t group_bytes = 0;
  };

  static std::unique_ptr<Partitions> make(Place place, Layout layout, std::vector<Lane> groups);
  virtual ~Partitions() = default;

  // Returns what the request's starts and waits run.
  Rounds lower(Program& program);

  [[nodiscard]] virtual mpistream_handle handle() const = 0;
  // Tells it which stream runs the request's executable, or with null that none does.
  virtual void attach(Stream* /*stream*/, const Executable* /*executable*/) {}

  // These return the error of a kernel's wrong call, and of a part that a start's kernels left out.
  [[nodiscard]] std::optional<Error> find_misuse() const;
  [[nodiscard]] std::optional<Error> find_unmarked(std::uint64_t start) const;

 protected:
  using Word = mpistream_private::Word;

  Partitions(Layout layout, std::size_t groups);

  // Returns a lane for each group.
  virtual std::vector<Lane> group_lanes() = 0;

  const Layout layout_;
  FlagPage<mpistream_private::Fault> fault_;
  Pages pages_;
  std::uint64_t* started_;            // each start raises it
  std::span<std::uint64_t> marked_;   // for each of a sender's parts, the last start that marked it
  std::span<std::uint64_t> settled_;  // for each group, the last start that its lane may end
};

}  // namespace ms
