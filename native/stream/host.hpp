#pragma once

#include <functional>
#include <memory>

#include "stream/stream.hpp"

namespace ms {

// A stream that runs on the CPU. `on_stop` is called once, on the stream's own thread or on one
// that it has borrowed, when a failure has brought it to rest.
std::unique_ptr<Stream> make_host_stream(Duration timeout, std::function<void()> on_stop);

}  // namespace ms
