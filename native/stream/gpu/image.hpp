#pragma once

#include <list>
#include <memory>

#include "base/pages.hpp"
#include "stream/gpu/table_writer.hpp"
#include "stream/stream.hpp"

namespace ms::gpu {

// A program as the kernel's tables. All that it needs is allocated and mapped when it is made, at
// match; it then travels to the device in the stream that first starts it.
class Image final : public Executable {
 public:
  Image(Program program, const Rounds& rounds);

  // Allocates only for tables that are larger, or more at once, than any before.
  Revision* revise(Rounds rounds) override;
  void recycle(Revision* spent) override;
  void install(const Revision& revision, Handle stream);

  [[nodiscard]] std::uint64_t finishes() const override;
  // These two stay at zero unless it is traced.
  [[nodiscard]] std::uint64_t starts() const;
  [[nodiscard]] std::uint64_t waits() const;

  [[nodiscard]] ms_device::Request* on_device() const { return entry_.request; }
  [[nodiscard]] const ms_device::Entry& entry() const { return entry_; }
  [[nodiscard]] bool has_fast_path() const { return has_fast_path_; }
  // Whether a peer writes a buffer of its own directly.
  [[nodiscard]] bool is_revocable() const { return is_revocable_; }
  // How many blocks its lanes can keep busy.
  [[nodiscard]] std::uint64_t blocks() const { return blocks_; }

  // Does nothing after the first time. Never in a capture, or each replay would reset it.
  void upload(Handle stream, std::optional<Handle> captured = {});
  [[nodiscard]] bool is_uploaded() const { return is_uploaded_; }

 private:
  // A Course, and then its tables, on their way to the device.
  struct Parcel final : Revision {
    // Pinned, or the upload would wait for the stream.
    Parcel(Place place, std::size_t bytes) : pages(bytes), pin(place, pages.span(), false) {}

    Pages pages;
    Pin pin;
    std::size_t bytes = 0;
    std::byte* destination = nullptr;
    bool is_taken = false;
  };

  Image(Program&& source, const Rounds& rounds, WordTable words);

  Parcel& take_parcel(std::size_t bytes);
  std::byte* room_for(std::size_t bytes);

  Parcel first_;  // the Request, its pipes' counts, its words and its tables
  std::shared_ptr<std::byte> device_;
  FlagPage<ms_device::Marks> marks_;
  Pins pins_;  // after the pages, so that they go first
  std::list<Parcel> parcels_;
  std::vector<std::shared_ptr<std::byte>> rooms_;  // for revisions' tables; the last is in use
  std::size_t room_bytes_ = 0;
  ms_device::Entry entry_{};
  bool has_fast_path_;
  bool is_revocable_;
  std::uint64_t blocks_ = 0;
  bool is_uploaded_ = false;
};

// Null for a program with no lanes, which has nothing to do.
inline Image* image_of(const Command& command) { return dynamic_cast<Image*>(command.executable); }

}  // namespace ms::gpu
