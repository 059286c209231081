// Names the host or one GPU, as the place where memory lies or where a stream runs.
#pragma once

#include <string>

#include "base/error.hpp"

namespace ms {

struct Place {
  ms_vendor vendor = MS_HOST;
  int device = 0;

  [[nodiscard]] bool is_gpu() const { return vendor != MS_HOST; }
  [[nodiscard]] std::string name() const { return is_gpu() ? text("GPU ", device) : "the host"; }

  auto operator<=>(const Place&) const = default;
};

inline Place to_place(ms_place place) { return {place.vendor, place.device}; }

}  // namespace ms
