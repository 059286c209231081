#include "base/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/mapping_budget.hpp"
#include "base/pages.hpp"

namespace ms {
namespace {

constexpr std::uint64_t kHugePage = std::uint64_t{2} << 20;
constexpr int kMadviseCollapse = 25;  // Linux 6.1; older headers lack the name

struct OpenFiles {
  std::mutex mutex;
  std::set<SharedFile*> all;
};

// These two are written only just after a fork, when there is one thread.
unsigned process_generation = 0;
bool has_inherited_files = false;

std::string path_of(const ms_memory_name& name) {
  return text("/proc/", name.pid, "/fd/", name.descriptor);
}

Error out_of_memory(std::uint64_t bytes, std::string_view cause) {
  return Error(MS_ERR_MEMORY, "cannot get ", bytes, " bytes of shared memory: ", cause);
}

std::shared_ptr<SharedFile> create_file() {
  const int descriptor = memfd_create("mpistream", MFD_CLOEXEC);
  struct stat status{};
  if (descriptor < 0 || fchmod(descriptor, S_IRUSR | S_IWUSR) != 0 ||
      fstat(descriptor, &status) != 0) {
    throw Error(MS_ERR_MEMORY, "cannot create shared memory: ", errno_text(errno));
  }
  return std::make_shared<SharedFile>(
      descriptor, ms_memory_name{getpid(), descriptor, static_cast<std::int64_t>(status.st_ino)});
}

// Huge pages need an address that is congruent to the file offset.
void* map_congruent(int descriptor, std::uint64_t offset, std::size_t bytes) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  constexpr int kShared = MAP_SHARED | MAP_POPULATE;
  const auto position = static_cast<off_t>(offset);
  if (bytes < kHugePage) return mmap(nullptr, bytes, kAccess, kShared, descriptor, position);

  void* room = mmap(nullptr, bytes + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return room;
  const std::size_t lead = (offset - reinterpret_cast<std::uintptr_t>(room)) % kHugePage;
  std::byte* start = static_cast<std::byte*>(room) + lead;
  if (lead > 0) munmap(room, lead);
  munmap(start + bytes, kHugePage - lead);
  void* mapped = mmap(start, bytes, kAccess, kShared | MAP_FIXED, descriptor, position);
  if (mapped == MAP_FAILED) munmap(start, bytes);
  return mapped;
}

}  // namespace

Mapping::Mapping(std::span<std::byte> pages, std::byte* data)
    : pages_(pages), data_(data), generation_(process_generation) {}

Mapping Mapping::of_private_memory(std::size_t bytes) noexcept {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return {};
  auto* start = static_cast<std::byte*>(pages);
  return {{start, bytes}, start};
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(pages_, other.pages_);
  std::swap(data_, other.data_);
  std::swap(generation_, other.generation_);
  return *this;
}

Mapping::~Mapping() {
  if (pages_.empty() || generation_ != process_generation) return;
  munmap(pages_.data(), pages_.size());
  mapping_budget::note_release();
}

void Mapping::prefer_huge_pages() const {
  if (pages_.size() >= kHugePage) madvise(pages_.data(), pages_.size(), kMadviseCollapse);
}

SharedFile::SharedFile(int descriptor, ms_memory_name name) : descriptor_(descriptor), name_(name) {
  const std::scoped_lock lock(immortal<OpenFiles>().mutex);
  immortal<OpenFiles>().all.insert(this);
}

SharedFile::~SharedFile() {
  const std::scoped_lock lock(immortal<OpenFiles>().mutex);
  immortal<OpenFiles>().all.erase(this);
  close(descriptor_);
}

void SharedFile::before_fork() { immortal<OpenFiles>().mutex.lock(); }

void SharedFile::after_fork_in_parent() { immortal<OpenFiles>().mutex.unlock(); }

void SharedFile::after_fork_in_child() {
  ++process_generation;
  for (SharedFile* file : immortal<OpenFiles>().all) {
    close(std::exchange(file->descriptor_, -1));
    has_inherited_files = true;
  }
  immortal<OpenFiles>().mutex.unlock();
}

bool SharedFile::is_own_inherited() { return has_inherited_files; }

const std::shared_ptr<SharedFile>& SharedFile::own() {
  static const auto* const file = new std::shared_ptr<SharedFile>(create_file());
  return *file;
}

std::shared_ptr<SharedFile> SharedFile::open(const ms_memory_name& name) {
  if (name.inode == own()->name_.inode) return own();

  static std::mutex mutex;
  static std::map<std::int64_t, std::weak_ptr<SharedFile>> opened;
  const std::scoped_lock lock(mutex);
  if (auto file = opened[name.inode].lock()) return file;

  // In another PID namespace the path names a stranger's file, which must not even be opened.
  const std::string path = path_of(name);
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && static_cast<std::int64_t>(status.st_ino) != name.inode) {
    throw Error(MS_ERR_TRANSPORT, path, " is not the peer's shared memory");
  }
  const int descriptor = exists ? ::open(path.c_str(), O_RDWR | O_CLOEXEC) : -1;
  if (descriptor < 0) {
    throw Error(MS_ERR_TRANSPORT, "cannot open the peer's shared memory at ", path, ": ",
                errno_text(errno));
  }
  auto file = std::make_shared<SharedFile>(descriptor, name);
  opened[name.inode] = file;
  return file;
}

bool SharedFile::owner_is_alive(const ms_memory_name& name) {
  struct stat status{};
  return stat(path_of(name).c_str(), &status) == 0 &&
         static_cast<std::int64_t>(status.st_ino) == name.inode;
}

Extent SharedFile::reserve(std::size_t bytes) {
  struct sysinfo machine{};
  if (sysinfo(&machine) == 0 && bytes / machine.mem_unit > machine.totalram) {
    throw out_of_memory(bytes, "that is more than this node has");
  }
  const std::scoped_lock lock(size_mutex_);
  const Extent extent{round_up(size_, bytes >= kHugePage ? kHugePage : page_size()),
                      round_up(std::max<std::size_t>(bytes, 1), page_size())};
  if (ftruncate(descriptor_, static_cast<off_t>(extent.offset + extent.bytes)) != 0) {
    throw out_of_memory(bytes, errno_text(errno));
  }
  size_ = extent.offset + extent.bytes;
  return extent;
}

void SharedFile::commit(Extent extent) const {
  // Allocate in steps, because a signal undoes all of the fallocate call that it interrupts.
  constexpr std::uint64_t kStep = std::uint64_t{16} << 20;
  for (std::uint64_t done = 0; done < extent.bytes;) {
    const std::uint64_t step = std::min(kStep, extent.bytes - done);
    if (fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(extent.offset + done),
                  static_cast<off_t>(step)) == 0) {
      done += step;
    } else if (errno != EINTR) {
      throw out_of_memory(extent.bytes, errno_text(errno));
    }
  }
}

void SharedFile::release(Extent extent) const noexcept {
  if (extent.bytes == 0) return;
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(extent.offset), static_cast<off_t>(extent.bytes));
}

bool SharedFile::contains(Extent extent) const {
  struct stat status{};
  const std::uint64_t size = fstat(descriptor_, &status) == 0 ? status.st_size : 0;
  return extent.offset <= size && extent.bytes <= size - extent.offset;
}

std::uint64_t SharedFile::committed_bytes() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 ? status.st_blocks * S_BLKSIZE : 0;
}

Mapping SharedFile::map(Extent extent) const {
  if (!contains(extent)) {
    throw Error(MS_ERR_TRANSPORT, "a peer named shared memory that it does not have");
  }
  const std::uint64_t lead = extent.offset % page_size();
  const std::size_t bytes = round_up(lead + extent.bytes, page_size());
  if (const auto shortage = mapping_budget::take(1)) throw out_of_memory(bytes, *shortage);
  void* pages = map_congruent(descriptor_, extent.offset - lead, bytes);
  if (pages == MAP_FAILED) {
    throw out_of_memory(bytes,
                        text("mmap: ", errno_text(errno), " (see ulimit -v and vm.max_map_count)"));
  }
  madvise(pages, bytes, MADV_DONTFORK);
  auto* start = static_cast<std::byte*>(pages);
  return {{start, bytes}, start + lead};
}

bool SharedFile::map_privately(Extent extent, std::byte* pages) const noexcept {
  return mmap(pages, extent.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
              descriptor_, static_cast<off_t>(extent.offset)) != MAP_FAILED;
}

void SharedFile::mark(Extent extent) const {
  const char mark = 1;
  if (pwrite(descriptor_, &mark, 1, static_cast<off_t>(extent.offset)) != 1) {
    throw out_of_memory(extent.bytes, errno_text(errno));
  }
}

bool SharedFile::is_marked(Extent extent) const {
  char mark = 0;  // Use pread, since a mapping would bring a released page back.
  return pread(descriptor_, &mark, 1, static_cast<off_t>(extent.offset)) == 1 && mark != 0;
}

Presence SharedFile::appear() {
  const std::scoped_lock lock(words_mutex_);
  if (free_words_.empty()) {
    const Extent page = reserve(page_size());
    commit(page);
    free_words_.reserve(words_ += page.bytes / sizeof(std::uint64_t));
    for (std::uint64_t at = 0; at < page.bytes; at += sizeof at) {
      free_words_.push_back(page.offset + at);
    }
  }
  const Presence presence{free_words_.back(), ++last_id_};
  if (pwrite(descriptor_, &presence.id, sizeof presence.id, static_cast<off_t>(presence.offset)) <
      0) {
    throw out_of_memory(sizeof presence.id, errno_text(errno));
  }
  free_words_.pop_back();
  return presence;
}

void SharedFile::vanish(Presence presence) noexcept {
  const std::uint64_t nobody = 0;
  if (pwrite(descriptor_, &nobody, sizeof nobody, static_cast<off_t>(presence.offset)) < 0) return;
  const std::scoped_lock lock(words_mutex_);
  free_words_.push_back(presence.offset);
}

bool SharedFile::shows(Presence presence) const {
  std::uint64_t id = 0;
  return pread(descriptor_, &id, sizeof id, static_cast<off_t>(presence.offset)) > 0 &&
         id == presence.id;
}

}  // namespace ms
