// A vendor's driver, opened at run time, behind one table of calls.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/place.hpp"
#include "gpu/calls.hpp"

namespace ms::gpu {

#define MS_DECLARE_SHARED(name, cuda, hip, parameters) int(*name) parameters = nullptr;
#define MS_DECLARE_OWN(name, result, parameters) result(*name) parameters = nullptr;

inline bool is_legacy_stream(Handle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 1;
}
// This handle names a different stream on each thread.
inline bool is_per_thread_stream(Handle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == 2;
}

// What a stream's work is going into, if it is not running.
struct CaptureState {
  bool is_captured = false;  // also if it has failed, or only forbids the use of this stream
  std::uint64_t id = 0;      // zero unless more work can be added
  Handle graph = nullptr;
};

class Api {
 public:
  // Throws, with the remedy, if there is no such driver or no GPU.
  static const Api& of(ms_vendor vendor);

  // The GPU that this thread is using, if it has loaded a driver and chosen one.
  static std::optional<Place> current();

  // Throws if a call failed.
  void require(int status, std::string_view what) const;
  // For a call that may fail without harm: whether it succeeded.
  [[nodiscard]] bool tolerate(int status) const;

  [[nodiscard]] bool is_cuda() const { return vendor_ == MS_CUDA; }
  [[nodiscard]] int devices() const { return devices_; }
  [[nodiscard]] std::string pci(int device) const;
  // As its compiler names it, such as "sm_90".
  [[nodiscard]] std::string architecture(int device) const;
  [[nodiscard]] Handle primary_context(int device) const;

  // Makes the device current on this thread, for good.
  void select(int device) const;

  // The array interface calls the legacy default stream 1, which HIP knows only as null.
  [[nodiscard]] Handle native(Handle stream) const {
    return !is_cuda() && is_legacy_stream(stream) ? nullptr : stream;
  }
  [[nodiscard]] CaptureState capture_of(Handle stream) const;
  [[nodiscard]] bool is_captured(Handle stream) const { return capture_of(stream).is_captured; }

  // A default stream is that of the current device. Throws for one that a queue cannot use.
  [[nodiscard]] int device_of_stream(Handle stream) const;

  MS_GPU_CALLS(MS_DECLARE_SHARED)
  MS_FOREIGN_CAPTURE_CALLS(MS_DECLARE_SHARED)
  MS_CUDA_CALLS(MS_DECLARE_OWN)
  MS_HIP_CALLS(MS_DECLARE_OWN)

 private:
  explicit Api(ms_vendor vendor);

  ms_vendor vendor_;
  int devices_ = 0;
  int (*hip_properties_)(void*, int) = nullptr;
};

// Makes a device current on this thread, and puts the user's choice back afterwards. Meanwhile the
// thread's capture mode is relaxed, or a query or an allocation would spoil others' captures.
class On {
 public:
  explicit On(Place place);
  On(const On&) = delete;
  On& operator=(const On&) = delete;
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
  kIntake,   // arrays' libraries order their pending work before it
  kService,  // for work that must not wait for the user's
  kCapture   // stands in for the legacy default stream, which cannot be captured
};

// One of our own streams. It is made on first use.
Handle own_stream(Place place, Purpose purpose);

// Has `submit` put work into the service stream, and waits for that.
void run_now(Place place, std::string_view what,
             const std::function<int(const Api&, Handle)>& submit);

// An event, from a pool: destroying one could wait for a stream.
class Event {
 public:
  Event(Place place, Handle stream);  // records it
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  [[nodiscard]] Handle get() const { return event_; }
  [[nodiscard]] Handle stream() const { return stream_; }

 private:
  Place place_;
  Handle stream_;
  Handle event_ = nullptr;
};

}  // namespace ms::gpu
