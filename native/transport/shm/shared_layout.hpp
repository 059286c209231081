// Lets a sender write straight into a receiver's strided regions, which must have its own shapes.
#pragma once

#include <vector>

#include "base/copy.hpp"
#include "base/shared_file.hpp"
#include "transport/transport.hpp"

namespace ms::shared_layout {

// Describes the receiver's regions. The result is empty unless they are in shared memory, large and
// mostly long rows, since packing is faster otherwise.
Bytes describe(const Message& message);

// Maps the peer's arrays into `mappings`, and returns the copy into them.
Copy write_into(std::string_view description, const SharedFile& peer, const Message& message,
                std::vector<Mapping>& mappings);

}  // namespace ms::shared_layout
