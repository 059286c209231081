// The linker sends the core's calls through these.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <string>

#include "check.hpp"

extern "C" {
void* __real_mmap(void*, size_t, int, int, int, off_t);
int __real_munmap(void*, size_t);
int __real_fallocate(int, int, off_t, off_t);
int __real_stat(const char*, struct stat*);
}

namespace {

#ifdef __SANITIZE_THREAD__
constexpr bool kMapsOnce = true;
#else
constexpr bool kMapsOnce = false;
#endif

constexpr off_t kLargestExtent = off_t{16} << 20;  // above that of any case
constexpr off_t kWindowBytes = off_t{2} << 30;

std::atomic<char*> window{nullptr};

void check_extent(int descriptor, off_t offset, off_t bytes) {
  struct stat status{};
  CHECK(fstat(descriptor, &status) == 0);
  CHECK(bytes >= 0 && bytes <= kLargestExtent);
  CHECK(offset >= 0 && offset <= status.st_size - bytes);
}

}  // namespace

// ThreadSanitizer knows memory by its address, and would take the two ends' mappings of one page
// for different memory. So under it, all mappings are parts of one window onto the shared file.
extern "C" void* __wrap_mmap(void* address, size_t bytes, int access, int flags, int descriptor,
                             off_t offset) {
  if (descriptor >= 0) check_extent(descriptor, offset, static_cast<off_t>(bytes));
  if (!kMapsOnce || descriptor < 0) {
    return __real_mmap(address, bytes, access, flags, descriptor, offset);
  }
  static void* const whole = __real_mmap(nullptr, kWindowBytes, access, MAP_SHARED, descriptor, 0);
  CHECK(whole != MAP_FAILED && offset <= kWindowBytes - kLargestExtent);
  window.store(static_cast<char*>(whole), std::memory_order_relaxed);
  return static_cast<char*>(whole) + offset;
}

extern "C" int __wrap_munmap(void* address, size_t bytes) {
  const char* whole = window.load(std::memory_order_relaxed);
  const bool is_in_window = whole != nullptr && address >= whole && address < whole + kWindowBytes;
  return is_in_window ? 0 : __real_munmap(address, bytes);
}

extern "C" int __wrap_fallocate(int descriptor, int mode, off_t offset, off_t bytes) {
  check_extent(descriptor, offset, bytes);
  return __real_fallocate(descriptor, mode, offset, bytes);
}

// A damaged record may name any process, and the fuzz must not look at another's files.
extern "C" int __wrap_stat(const char* path, struct stat* status) {
  const std::string_view name = path;
  if (!name.starts_with("/proc/") || name.starts_with("/proc/" + std::to_string(getpid()) + "/")) {
    return __real_stat(path, status);
  }
  errno = ENOENT;
  return -1;
}
