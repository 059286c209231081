// The kernels of advance.cu and condition.cu, compiled and loaded for one device. Any thread may
// use it.
#pragma once

#include "gpu/driver.hpp"
#include "stream/gpu/tables.hpp"

namespace ms::gpu {

class Kernel {
 public:
  // The first call for a device compiles and loads the kernel. Loading waits for the whole device,
  // so it must happen before any of our waits is in a stream there.
  static const Kernel& on(Place place);

  // Returns the driver's status.
  int launch(Handle stream, unsigned blocks, ms_device::Launch& arguments) const;
  int launch(Handle stream, ms_device::LoopLaunch arguments) const;

  // Returns null unless the driver has WHILE nodes.
  [[nodiscard]] Handle condition() const { return condition_; }

 private:
  explicit Kernel(Place place);

  Place place_;
  Handle function_ = nullptr;
  Handle loop_ = nullptr;
  Handle condition_ = nullptr;
  unsigned threads_ = 0;
};

}  // namespace ms::gpu
