// The exception that the core throws, which the C API turns into a status and a message.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

#include "mpistream_core.h"

namespace ms {

// A stream takes half a microsecond to make, and every match writes several names.
template <class Part>
void append_text(std::string& out, const Part& part) {
  if constexpr (requires { out.append(part); } || std::is_same_v<Part, char>) {
    out += part;
  } else if constexpr (std::is_integral_v<Part>) {
    out += std::to_string(part);
  } else {
    out += (std::ostringstream() << part).str();
  }
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

inline std::string errno_text(int code) { return std::generic_category().message(code); }

class Error : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Error(ms_status status, const Parts&... parts)
      : std::runtime_error(text(parts...)), status_(status) {}

  [[nodiscard]] ms_status status() const { return status_; }

 private:
  ms_status status_;
};

}  // namespace ms
