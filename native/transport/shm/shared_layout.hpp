// A receiver's strided regions in shared memory, for a sender with the same shapes to write.
#pragma once

#include <vector>

#include "base/copy.hpp"
#include "base/shared_file.hpp"
#include "transport/transport.hpp"

namespace ms::shared_layout {

// Empty unless writing them in place beats packing: they must be large, and mostly long rows.
Bytes describe(const Message& message);

// Maps the peer's arrays into `mappings`, and returns the copy into them.
Copy write_into(std::string_view description, const SharedFile& peer, const Message& message,
                std::vector<Mapping>& mappings);

}  // namespace ms::shared_layout
