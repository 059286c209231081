#pragma once

#include "gpu/driver.hpp"
#include "stream/gpu/tables.hpp"

namespace ms::gpu {

// advance.cu, loaded on one device.
class Kernel {
 public:
  // The first call for a device builds and loads it. That is before any wait of ours can be in one
  // of its streams, which matters, as loading waits for the whole device.
  static const Kernel& on(Place place);

  // Returns the driver's status.
  int launch(Handle stream, unsigned blocks, ms_device::Launch& arguments) const;

 private:
  explicit Kernel(Place place);

  Place place_;
  Handle function_ = nullptr;
  unsigned threads_ = 0;
};

}  // namespace ms::gpu
