// Keeps exceptions inside the C API.
#pragma once

#include <new>
#include <string>

#include "stream/stream.hpp"

namespace ms {

inline thread_local std::string last_text;

inline const char* keep(std::string text) {
  last_text = std::move(text);
  return last_text.c_str();
}

// A body that returns false is pending.
template <class Body>
ms_status guard(Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return MS_OK;
    } else {
      return body() ? MS_OK : MS_PENDING;
    }
  } catch (const Error& error) {
    keep(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    keep("out of memory");
    return MS_ERR_MEMORY;
  } catch (const std::exception& error) {
    keep(error.what());
    return MS_ERR_INTERNAL;
  }
}

// For the calls that would deadlock or reorder a stream if its own kernel made them.
template <class Body>
ms_status outside_kernels(Body body) noexcept {
  return guard([&] {
    if (on_stream_thread()) throw Error(MS_ERR_USAGE, "a kernel may not call mpistream");
    return body();
  });
}

}  // namespace ms
