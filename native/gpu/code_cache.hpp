// Compiled device code on disk, so that only a machine's first run waits for the compiler.
//
// Thousands of ranks may come at once, to a folder that is shared, full or read-only. So nobody
// waits for a lock, one rank writes while the others pass by, and no failure here is an error.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ms::gpu {

// One entry. Its file holds a line with the format's version, a checksum of the rest on a line of
// its own, the whole key, and the code.
class CachedCode {
 public:
  explicit CachedCode(std::string key);

  // Nothing if the entry is missing or damaged.
  [[nodiscard]] std::optional<std::string> read() const;
  void write(std::string_view code) const;

 private:
  [[nodiscard]] std::optional<std::string> read(const std::filesystem::path& file) const;

  std::string key_;
  std::vector<std::filesystem::path> files_;  // best first
};

}  // namespace ms::gpu
