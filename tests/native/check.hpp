// How a case is declared, and how it fails.
#pragma once

#include <chrono>
#include <cstdint>
#include <source_location>
#include <string_view>
#include <thread>

#include "mpistream_core.h"

enum class Route : std::uint8_t { kShm, kProxy, kOfi };

using Where = std::source_location;

bool add_case(std::string_view file, std::string_view name, void (*body)(Route));
[[noreturn]] void fail(std::string_view what, Where where = Where::current());

#define CASE(name)                                                \
  static void name(Route route);                                  \
  static const bool has_##name = add_case(__FILE__, #name, name); \
  static void name([[maybe_unused]] Route route)

#define CHECK(...) ((__VA_ARGS__) ? void() : fail(#__VA_ARGS__))

// Far longer than anything takes on a crowded machine.
inline constexpr double kPatience = 60;

inline void nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

template <class Condition>
void eventually(Condition holds, Where where = Where::current()) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(kPatience);
  for (; !holds(); nap()) {
    if (std::chrono::steady_clock::now() > deadline) fail("it never happened", where);
  }
}

inline void ok(ms_status status, Where where = Where::current()) {
  if (status != MS_OK) fail(ms_last_error(), where);
}

inline bool error_says(std::string_view words) {
  return std::string_view(ms_last_error()).find(words) != std::string_view::npos;
}
