#include "gpu/code_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sstream>

#include "base/error.hpp"

namespace ms::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "mpistream device code 1\n";
// Writing is quick, so a partial file that is older than this belongs to a writer that has died.
constexpr double kAbandonedAfterSeconds = 60;

// FNV-1a, which unlike std::hash is the same in every build.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  return text(std::hex, hash);
}

std::optional<fs::path> folder_in(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value == '/' ? std::optional<fs::path>(value) : std::nullopt;
}

// The temporary folder is for when the user's cache cannot be written, as on many compute nodes.
std::vector<fs::path> cache_folders() {
  std::vector<fs::path> folders;
  if (const auto caches = folder_in("XDG_CACHE_HOME")) {
    folders.push_back(*caches / "mpistream");
  } else if (const auto home = folder_in("HOME")) {
    folders.push_back(*home / ".cache/mpistream");
  }
  folders.push_back(folder_in("TMPDIR").value_or("/tmp") / text("mpistream-", geteuid()));
  return folders;
}

// The cached code will run as this user, so nobody else may be able to write the folder.
bool is_private(const fs::path& folder) {
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (S_ISLNK(status.st_mode) || (status.st_mode & (S_IWGRP | S_IWOTH)) == 0);
}

// The process that creates the partial file writes the entry. Returns false if writing fails.
bool publish(const fs::path& file, std::string_view contents) {
  const std::string partial = file.string() + ".partial";
  struct stat status{};
  if (stat(partial.c_str(), &status) == 0) {
    const double age = std::difftime(std::time(nullptr), status.st_mtime);
    if (std::abs(age) < kAbandonedAfterSeconds) return true;
    unlink(partial.c_str());
  }
  const int claim = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (claim < 0) return errno == EEXIST;
  const bool is_whole = ::write(claim, contents.data(), contents.size()) == std::ssize(contents);
  if (close(claim) == 0 && is_whole && rename(partial.c_str(), file.c_str()) == 0) return true;
  unlink(partial.c_str());
  return false;
}

}  // namespace

CachedCode::CachedCode(std::string key) : key_(std::move(key)) {
  for (const fs::path& folder : cache_folders()) files_.push_back(folder / digest(key_));
}

std::optional<std::string> CachedCode::read(const fs::path& file) const {
  if (!is_private(file.parent_path())) return std::nullopt;
  std::ostringstream stored;
  stored << std::ifstream(file, std::ios::binary).rdbuf();
  const std::string_view contents = stored.view();
  const std::string_view body = contents.substr(contents.find('\n', kFormat.size()) + 1);
  if (!contents.starts_with(text(kFormat, digest(body), '\n')) || !body.starts_with(key_)) {
    return std::nullopt;
  }
  return std::string(body.substr(key_.size()));
}

std::optional<std::string> CachedCode::read() const {
  for (const fs::path& file : files_) {
    if (auto code = read(file)) return code;
  }
  return std::nullopt;
}

void CachedCode::write(std::string_view code) const {
  const std::string body = text(key_, code);
  const std::string contents = text(kFormat, digest(body), '\n', body);
  for (const fs::path& file : files_) {
    std::error_code ignored;
    fs::create_directories(file.parent_path().parent_path(), ignored);
    mkdir(file.parent_path().c_str(), 0700);
    if (!is_private(file.parent_path())) continue;
    // Another rank may have finished compiling first.
    if (read(file) == code || publish(file, contents)) return;
  }
}

}  // namespace ms::gpu
