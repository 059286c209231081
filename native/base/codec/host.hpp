// Runs the encoding and decoding steps of a compressed all-reduce or an exact sum on the host.
#pragma once

#include <cstddef>

#include "base/codec/coding.h"

namespace ms {

// Returns the step's work in bytes, so that a stream can divide it as it divides a copy.
std::size_t coding_bytes(const ms_coding& step);

// Runs the part [begin, end) of the work that coding_bytes() measures.
void run_coding(const ms_coding& step, std::size_t begin, std::size_t end);

}  // namespace ms
