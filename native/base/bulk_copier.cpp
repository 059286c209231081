#include "base/bulk_copier.hpp"

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace ms {
namespace {

// A copy this large has left every cache by the time that its first bytes are read.
constexpr std::size_t kBeyondCache = std::size_t{8} << 20;
constexpr std::size_t kBeyondOwnCache = std::size_t{512} << 10;

void copy_with_libc(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

#ifdef __x86_64__

constexpr std::size_t kLine = 64;

template <bool Streams>
[[gnu::target("avx2,prfchw")]] void copy_lines(std::byte* to, const std::byte* from,
                                               std::size_t bytes) {
  constexpr std::size_t kAhead = 16 * kLine;
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  std::memcpy(to, from, at);
  for (; at + kLine <= bytes; at += kLine) {
    const auto* source = reinterpret_cast<const __m256i*>(from + at);
    auto* target = reinterpret_cast<__m256i*>(to + at);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    if constexpr (Streams) {
      _mm256_stream_si256(target, low);
      _mm256_stream_si256(target + 1, high);
    } else {
      if (at + kAhead < bytes) __builtin_prefetch(to + at + kAhead, 1);
      _mm256_store_si256(target, low);
      _mm256_store_si256(target + 1, high);
    }
  }
  std::memcpy(to + at, from + at, bytes - at);
  // Orders the streaming stores before the flag that follows, which a release store alone does not.
  if constexpr (Streams) _mm_sfence();
}

// Copies four quarters side by side, as the prefetcher does better on several streams than on one.
[[gnu::target("avx2")]] void copy_quarters(std::byte* to, const std::byte* from,
                                           std::size_t bytes) {
  const std::size_t quarter = bytes / (4 * kLine) * kLine;
  for (std::size_t line = 0; line < quarter; line += kLine) {
    for (std::size_t at = line; at < 4 * quarter; at += quarter) {
      const auto* source = reinterpret_cast<const __m256i*>(from + at);
      auto* target = reinterpret_cast<__m256i*>(to + at);
      const __m256i low = _mm256_loadu_si256(source);
      const __m256i high = _mm256_loadu_si256(source + 1);
      _mm256_storeu_si256(target, low);
      _mm256_storeu_si256(target + 1, high);
    }
  }
  std::memcpy(to + 4 * quarter, from + 4 * quarter, bytes - 4 * quarter);
}

#endif

}  // namespace

BulkCopier::BulkCopier([[maybe_unused]] std::size_t footprint,
                       [[maybe_unused]] bool is_read_by_peer) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    if (footprint >= kBeyondCache) methods_[count_++] = {copy_lines<true>};
    methods_[count_++] = {copy_lines<false>};
    if (footprint >= kBeyondOwnCache) methods_[count_++] = {copy_quarters};
    if (footprint < kBeyondCache && is_read_by_peer) {
      methods_[count_++] = {copy_lines<true>, true};
    }
  }
#endif
  methods_[count_++] = {copy_with_libc};
}

void BulkCopier::learn(std::size_t method, double seconds, std::size_t bytes) {
  Method& tried = methods_[method];
  // The reader of streaming stores must fetch from memory, which the writer's timing does not show.
  if (tried.slows_reader) seconds = 1.5 * seconds + 0.8e-6;
  const double rate = seconds / static_cast<double>(bytes);
  // An interrupt can only slow a sample down, so one sample raises the estimate by half at most.
  tried.seconds_per_byte =
      tried.seconds_per_byte == 0 ? rate : std::min(rate, 1.5 * tried.seconds_per_byte);

  const std::size_t before = best_;
  for (std::size_t other = 0; other < count_; ++other) {
    const double cost = methods_[other].seconds_per_byte;
    if (cost != 0 && cost < methods_[best_].seconds_per_byte) best_ = other;
  }
  // A trial of a bad method is dear, so trials grow rarer for as long as they change little.
  const bool is_new = methods_[best_].slows_reader != methods_[before].slows_reader;
  if (is_new) turns_per_trial_ = kFewestTurns;
}

}  // namespace ms
