// Caches compiled GPU code on disk, so that only a machine's first run waits for the compiler.
// Thousands of ranks may come at once to a folder that is shared, full or read-only. So no rank
// waits for a lock, one writes while the others carry on, and no failure here is an error.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ms::gpu {

// An entry's file holds a line with the format, a line with a checksum, the key and the code.
class CachedCode {
 public:
  explicit CachedCode(std::string key);

  // Returns nothing if the entry is missing or damaged.
  [[nodiscard]] std::optional<std::string> read() const;
  void write(std::string_view code) const;

 private:
  [[nodiscard]] std::optional<std::string> read(const std::filesystem::path& file) const;

  std::string key_;
  std::vector<std::filesystem::path> files_;  // best first
};

}  // namespace ms::gpu
