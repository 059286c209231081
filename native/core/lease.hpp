// A lease tells the binding when the core has stopped using a request's buffers. That may be well
// after the request was freed, and on any thread, so the binding collects the ended ones.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace ms::lease {

// The lease ends when the last copy of the returned pointer is destroyed.
std::shared_ptr<void> begin(std::uint64_t number);

bool any_ended();
std::size_t collect(std::span<std::uint64_t> numbers);

}  // namespace ms::lease
