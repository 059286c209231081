// A program, laid out as the device kernel's tables. All its memory is allocated and mapped when
// the request is matched. The tables are uploaded in the stream that first starts the request.
#pragma once

#include <list>
#include <memory>

#include "base/pages.hpp"
#include "stream/gpu/courier.hpp"
#include "stream/gpu/table_writer.hpp"
#include "stream/stream.hpp"

namespace ms::gpu {

class Image final : public Executable {
 public:
  Image(Program program, const Rounds& rounds);

  // Allocates only if the tables are larger, or more revisions are pending, than ever before.
  Revision* revise(Rounds rounds) override;
  void recycle(Revision* spent) override;
  void install(const Revision& revision, Handle stream);

  [[nodiscard]] std::uint64_t finishes() const override;
  // These two stay at zero unless the request is traced.
  [[nodiscard]] std::uint64_t starts() const;
  [[nodiscard]] std::uint64_t waits() const;

  [[nodiscard]] ms_device::Request* on_device() const { return entry_.request; }
  [[nodiscard]] const ms_device::Entry& entry() const { return entry_; }
  [[nodiscard]] bool has_fast_path() const { return has_fast_path_; }
  // Whether a peer writes one of the request's buffers directly.
  [[nodiscard]] bool is_revocable() const { return is_revocable_; }
  [[nodiscard]] std::uint64_t blocks() const { return blocks_; }

  // Only the first call uploads. Never capture it, or each replay would reset the counters.
  void upload(Handle stream, std::optional<Handle> captured = {});
  [[nodiscard]] bool is_uploaded() const { return is_uploaded_; }

 private:
  // A host buffer of tables to upload. A revision's buffer begins with its RoundTables.
  struct Upload final : Revision {
    // The pages are pinned, because an upload from pageable memory would wait for the stream.
    Upload(Place place, std::size_t bytes) : pages(bytes), pin(place, pages.span(), false) {}

    Pages pages;
    Pin pin;
    std::size_t bytes = 0;
    std::byte* destination = nullptr;
    bool is_taken = false;
  };

  Image(Program&& source, const Rounds& rounds, WordTable words);

  Upload& take_parcel(std::size_t bytes);
  std::byte* room_for(std::size_t bytes);

  Upload first_;  // holds the Request, its words, its pipes' counts and its tables
  std::shared_ptr<std::byte> device_;
  FlagPage<ms_device::Marks> marks_;
  Pins pins_;  // declared after the pages, so that they are unpinned before they are freed
  std::optional<Courier> courier_;
  std::list<Upload> parcels_;
  std::vector<std::shared_ptr<std::byte>> rooms_;  // for revisions' tables; the last is in use
  std::size_t room_bytes_ = 0;
  ms_device::Entry entry_{};
  bool has_fast_path_;
  bool is_revocable_;
  std::uint64_t blocks_ = 0;
  bool is_uploaded_ = false;
};

// Returns null for a program with no lanes, which needs no launch.
inline Image* image_of(const Command& command) { return dynamic_cast<Image*>(command.executable); }

}  // namespace ms::gpu
