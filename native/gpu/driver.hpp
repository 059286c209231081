// The CUDA or HIP driver, opened at run time, behind one table of calls that any thread may use.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/lifetime.hpp"
#include "base/place.hpp"
#include "gpu/calls.hpp"

namespace ms::gpu {

#define MS_DECLARE_SHARED(name, cuda, hip, parameters) int(*name) parameters = nullptr;
#define MS_DECLARE_OWN(name, result, parameters) result(*name) parameters = nullptr;

inline bool is_legacy_stream(Handle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 1;
}
// The per-thread default stream's handle names a different stream on each thread.
inline bool is_per_thread_stream(Handle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == 2;
}

struct CaptureState {
  bool is_captured = false;  // Also true if the capture has failed, or only blocks this stream.
  std::uint64_t id = 0;      // zero unless more work can be added
  Handle graph = nullptr;
};

class Api {
 public:
  // Throws, with the remedy, if there is no such driver or no GPU.
  static const Api& of(ms_vendor vendor);

  // Returns this thread's current GPU, if the process has loaded a driver and there is one.
  static std::optional<Place> current();

  void require(int status, std::string_view what) const;  // Throws if `status` is an error.
  // Returns whether a call succeeded, for calls that may fail without harm.
  [[nodiscard]] bool tolerate(int status) const;

  [[nodiscard]] bool is_cuda() const { return vendor_ == MS_CUDA; }
  [[nodiscard]] bool has_while_nodes() const { return cuGraphAddNode_v2 != nullptr; }
  [[nodiscard]] int devices() const { return devices_; }
  [[nodiscard]] std::string pci(int device) const;
  [[nodiscard]] std::string architecture(int device) const;  // such as "sm_90"
  [[nodiscard]] Handle primary_context(int device) const;

  void select(int device) const;  // Makes the device current on this thread, and leaves it so.

  // The CUDA array interface calls the legacy default stream 1, but HIP knows it only as null.
  [[nodiscard]] Handle native(Handle stream) const {
    return !is_cuda() && is_legacy_stream(stream) ? nullptr : stream;
  }
  [[nodiscard]] CaptureState capture_of(Handle stream) const;
  [[nodiscard]] bool is_captured(Handle stream) const { return capture_of(stream).is_captured; }

  // A default stream belongs to the current device. Throws for a stream that a queue cannot use.
  [[nodiscard]] int device_of_stream(Handle stream) const;

  MS_GPU_CALLS(MS_DECLARE_SHARED)
  MS_FOREIGN_CAPTURE_CALLS(MS_DECLARE_SHARED)
  MS_CUDA_CALLS(MS_DECLARE_OWN)
  MS_WHILE_CALLS(MS_DECLARE_OWN)
  MS_HIP_CALLS(MS_DECLARE_OWN)

 private:
  explicit Api(ms_vendor vendor);

  ms_vendor vendor_;
  int devices_ = 0;
  int (*hip_properties_)(void*, int) = nullptr;
};

// Makes a device current on this thread for a scope. It also relaxes the thread's capture mode,
// because a query or an allocation would otherwise invalidate other streams' captures.
class On : NonCopyable {
 public:
  explicit On(Place place);
  ~On();

  const Api* operator->() const { return &api_; }
  const Api& operator*() const { return api_; }

 private:
  const Api& api_;
  bool has_switched_ = false;
  Handle earlier_context_ = nullptr;
  int earlier_device_ = 0;
  int capture_mode_ = kRelaxedCapture;
};

enum class Purpose : std::uint8_t {
  kIntake,   // Array libraries order their pending work before this stream.
  kService,  // This stream runs work that must not wait for the user's.
  kCapture   // This one stands in for the legacy default stream, which cannot be captured.
};

// Returns one of our own streams, which is created on first use.
Handle own_stream(Place place, Purpose purpose);

// Calls `submit` to put work into the service stream, and waits for that stream.
void run_now(Place place, std::string_view what,
             const std::function<int(const Api&, Handle)>& submit);

// A stream of ours whose priority differs from that of `other`, because streams of one priority
// may share a hardware queue. It comes from a pool, as events do.
class SideStream : NonCopyable {
 public:
  SideStream(Place place, Handle other);
  ~SideStream();

  [[nodiscard]] Handle get() const { return stream_; }

 private:
  Place place_;
  int priority_ = 0;
  Handle stream_ = nullptr;
};

// A recorded event. Events come from a pool, because destroying one could wait for a stream.
class Event : NonCopyable {
 public:
  Event(Place place, Handle stream);
  ~Event();

  [[nodiscard]] Handle get() const { return event_; }
  [[nodiscard]] Handle stream() const { return stream_; }

 private:
  Place place_;
  Handle stream_;
  Handle event_ = nullptr;
};

}  // namespace ms::gpu
