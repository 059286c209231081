// Runs a program's planner for a GPU, on the progress thread. At the fork, the kernel asks for a
// detour and waits. The courier lays one out in pinned memory, and the kernel fetches it. So
// nothing here calls the driver, and the exchange works inside any graph.
#pragma once

#include "base/pages.hpp"
#include "base/progress_thread.hpp"
#include "stream/gpu/table_writer.hpp"
#include "stream/planner.hpp"

namespace ms::gpu {

class Courier final : private ProgressThread::Client, NonCopyable {
 public:
  // `home` is the program's own tables on the device. `fork` is its lane there, as yet on the host.
  Courier(const Program& program, const Pins& pins, const ms_device::RoundTables& home,
          ms_device::Lane& fork);
  ~Courier() { ProgressThread::shared().remove(this); }

 private:
  struct Flags {
    alignas(kCacheLine) ms_device::u64 asked;
    alignas(kCacheLine) ms_device::u64 answered;
  };

  Need attend() noexcept override;
  Rounds take_what_fits();
  void write(Rounds rounds, std::size_t resume);

  Planner& planner_;
  const Pins& pins_;
  ms_device::RoundTables home_;
  FlagPage<Flags> flags_;
  Pages parcel_;
  Pin flags_pin_, parcel_pin_;
  std::shared_ptr<std::byte> room_;

  // A detour that is too long for the room goes in parts, and each part leads back to the fork.
  Detour detour_;
  std::size_t rounds_taken_ = 0;
  ms_device::u64 answers_ = 0;
};

}  // namespace ms::gpu
