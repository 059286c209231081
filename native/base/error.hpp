// The exception that the core throws, which the C API turns into a status and a message.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

#include "mpistream_core.h"

namespace ms {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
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
