// Turns exceptions into statuses, so that none crosses the C interface.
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

// Gives MS_PENDING if the body returns false.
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

// Guards a call that would deadlock or reorder a stream if the stream's own kernel made it.
template <class Body>
ms_status outside_kernels(Body body) noexcept {
  return guard([&] {
    if (on_stream_thread()) throw Error(MS_ERR_USAGE, "a kernel may not call mpistream");
    return body();
  });
}

}  // namespace ms
