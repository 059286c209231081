#include "support.hpp"

#include <strings.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace cxi_model {

// Debian's libfabric loads libraries whose SIGABRT handlers write files and call exit.
[[noreturn]] static void die() {
  std::signal(SIGABRT, SIG_DFL);
  std::abort();
}

void violation(const char* rule, const char* source) {
  auto part = [](const char* text) { return iovec{const_cast<char*>(text), std::strlen(text)}; };
  iovec parts[] = {part("cxi model: "), part(rule), part(" ("), part(source), part(")\n")};
  [[maybe_unused]] auto written = writev(STDERR_FILENO, parts, std::size(parts));
  die();
}

void give_up(const std::string& why) {
  std::fprintf(stderr, "cxi model cannot run: %s\n", why.c_str());
  die();
}

uint64_t setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  if (!text || !*text) return fallback;
  char* end;
  uint64_t value = std::strtoull(text, &end, 10);
  if (*end || *text == '-') give_up(std::string(name) + " must be a whole number");
  return value;
}

bool switch_setting(const char* name, bool fallback) {
  const char* text = std::getenv(name);
  if (!text) return fallback;
  for (const char* word : {"1", "on", "true", "yes"}) {
    if (!strcasecmp(text, word)) return true;
  }
  for (const char* word : {"0", "off", "false", "no"}) {
    if (!strcasecmp(text, word)) return false;
  }
  return fallback;
}

std::vector<std::string> list_setting(const char* name) {
  const char* text = std::getenv(name);
  std::istringstream stream(text ? text : "");
  std::vector<std::string> items;
  for (std::string item; std::getline(stream, item, ',');) {
    if (!item.empty()) items.push_back(item);
  }
  return items;
}

int nic_count() {
  size_t listed = list_setting("CXI_MODEL_PCI").size();
  uint64_t count = setting("CXI_MODEL_NICS", std::max<size_t>(listed, 1));
  if (count > kMaxNics) give_up("at most 8 NICs are modelled");
  return static_cast<int>(count);
}

// A transfer's length field has 32 bits (cxip.h).
uint64_t largest_write() { return setting("CXI_MODEL_MAX_WRITE", UINT32_MAX); }

size_t limit_tx_size(size_t wanted) {
  return std::min<size_t>(wanted, setting("CXI_MODEL_TX_SIZE", wanted));
}

}  // namespace cxi_model
