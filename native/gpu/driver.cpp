#include "gpu/driver.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "gpu/libraries.hpp"

namespace ms::gpu {
namespace {

struct Pools {
  std::mutex mutex;
  std::map<int, Handle> contexts;
  std::map<std::pair<Place, Purpose>, Handle> streams;
  std::map<Place, std::vector<Handle>> events;
  std::map<std::pair<Place, int>, std::vector<Handle>> side_streams;  // by priority
};

}  // namespace

Api::Api(ms_vendor vendor) : vendor_(vendor) {
  const char* brand = is_cuda() ? "CUDA" : "HIP";
  void* library = open_driver(vendor, 0);
  if (library == nullptr) {
    throw Error(MS_ERR_TRANSPORT, "there is no ", brand, " driver (", driver_names(vendor).back(),
                " cannot be loaded); install it, or load your system's GPU module");
  }
#define MS_FIND_SHARED(name, cuda, hip, parameters) find(library, name, is_cuda() ? #cuda : #hip);
#define MS_FIND_OWN(name, result, parameters) find(library, name, #name);
#define MS_FIND_IF_THERE(name, cuda, hip, parameters) \
  name = reinterpret_cast<decltype(name)>(dlsym(library, is_cuda() ? #cuda : #hip));
  MS_GPU_CALLS(MS_FIND_SHARED)
  MS_FOREIGN_CAPTURE_CALLS(MS_FIND_IF_THERE)
  if (is_cuda()) {
    MS_CUDA_CALLS(MS_FIND_OWN)
  } else {
    MS_HIP_CALLS(MS_FIND_OWN)
    constexpr const char* kSinceRocm6 = "hipGetDevicePropertiesR0600";
    find(library, hip_properties_,
         dlsym(library, kSinceRocm6) != nullptr ? kSinceRocm6 : "hipGetDeviceProperties");
  }
  require(init(0), text("starting the ", brand, " driver"));
  require(device_count(&devices_), "counting the GPUs");
  if (devices_ == 0) throw Error(MS_ERR_TRANSPORT, "the ", brand, " driver finds no GPU");
  constexpr int kFirstWithWhileNodes = 12040;
  if (int version = 0;
      is_cuda() && cuDriverGetVersion(&version) == 0 && version >= kFirstWithWhileNodes) {
    MS_WHILE_CALLS(MS_FIND_OWN)
  }
}

const Api& Api::of(ms_vendor vendor) {
  if (vendor == MS_CUDA) {
    static const Api cuda(MS_CUDA);
    return cuda;
  }
  static const Api hip(MS_HIP);
  return hip;
}

std::optional<Place> Api::current() {
  for (const ms_vendor vendor : {MS_CUDA, MS_HIP}) {
    if (open_driver(vendor, RTLD_NOLOAD) == nullptr) continue;
    try {
      const Api& api = of(vendor);
      int device = 0;
      if (api.tolerate(api.is_cuda() ? api.cuCtxGetDevice(&device) : api.hipGetDevice(&device))) {
        return Place{vendor, device};
      }
    } catch (const Error&) {
      continue;  // MPI may have loaded the library on a node with no GPU.
    }
  }
  return std::nullopt;
}

bool Api::tolerate(int status) const {
  if (status != 0 && !is_cuda()) hipGetLastError();  // Clear it, or the user's next check sees it.
  return status == 0;
}

void Api::require(int status, std::string_view what) const {
  if (tolerate(status)) return;
  const char* reason = nullptr;
  if (is_cuda()) {
    cuGetErrorString(status, &reason);
  } else {
    reason = hipGetErrorString(status);
  }
  throw Error(status == kOutOfMemory ? MS_ERR_MEMORY : MS_ERR_TRANSPORT, what,
              " failed: ", reason != nullptr ? reason : "unknown error", " (", status, ")");
}

std::string Api::pci(int device) const {
  std::array<char, 32> address{};
  require(pci_address(address.data(), address.size(), device), "reading a GPU's PCI address");
  std::string lower(address.data());
  std::transform(lower.begin(), lower.end(), lower.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

std::string Api::architecture(int device) const {
  if (is_cuda()) {
    int major = 0;
    int minor = 0;
    require(cuDeviceGetAttribute(&major, kComputeMajor, device), "asking the GPU's model");
    require(cuDeviceGetAttribute(&minor, kComputeMinor, device), "asking the GPU's model");
    return text("sm_", major, minor);
  }
  // hipDeviceProp_t differs between releases, but its last "gfx" always begins the architecture.
  std::string properties(8192, '\0');
  require(hip_properties_(properties.data(), device), "asking the GPU's model");
  return properties.c_str() + std::min(properties.rfind("gfx"), properties.size());
}

Handle Api::primary_context(int device) const {
  const std::scoped_lock lock(immortal<Pools>().mutex);
  Handle& context = immortal<Pools>().contexts[device];
  if (context == nullptr) require(cuDevicePrimaryCtxRetain(&context, device), "opening the GPU");
  return context;
}

void Api::select(int device) const {
  require(is_cuda() ? cuCtxSetCurrent(primary_context(device)) : hipSetDevice(device),
          "selecting the GPU");
}

CaptureState Api::capture_of(Handle stream) const {
  int state = kNotCapturing;
  unsigned long long id = 0;
  Handle graph = nullptr;
  const int status = capture_info(native(stream), &state, &id, &graph, nullptr, nullptr);
  if (!tolerate(status)) return {status == kImplicitCapture};
  return state == kCapturing ? CaptureState{true, id, graph} : CaptureState{state != kNotCapturing};
}

int Api::device_of_stream(Handle stream) const {
  int device = 0;
  if (!is_cuda()) {
    require(hipGetDevice(&device), "finding the current GPU");  // Older HIP cannot ask a stream.
    return device;
  }
  if (is_legacy_stream(stream) || is_per_thread_stream(stream)) {
    return tolerate(cuCtxGetDevice(&device)) ? device : 0;  // The CUDA runtime defaults to 0 too.
  }
  Handle context = nullptr;
  Handle earlier = nullptr;
  require(cuStreamGetCtx(stream, &context), "finding the stream's context");
  require(cuCtxGetCurrent(&earlier), "finding the current context");
  require(cuCtxSetCurrent(context), "entering the stream's context");
  const int status = cuCtxGetDevice(&device);
  cuCtxSetCurrent(earlier);
  require(status, "finding the stream's GPU");
  if (context != primary_context(device)) {
    throw Error(MS_ERR_USAGE, "the stream must belong to its GPU's primary context");
  }
  return device;
}

On::On(Place place) : api_(Api::of(place.vendor)) {
  if (api_.is_cuda()) {
    api_.require(api_.cuCtxGetCurrent(&earlier_context_), "finding the current context");
    has_switched_ = earlier_context_ != api_.primary_context(place.device);
  } else {
    api_.require(api_.hipGetDevice(&earlier_device_), "finding the current GPU");
    has_switched_ = earlier_device_ != place.device;
  }
  if (has_switched_) api_.select(place.device);
  static_cast<void>(api_.tolerate(api_.exchange_capture_mode(&capture_mode_)));
}

On::~On() {
  static_cast<void>(api_.tolerate(api_.exchange_capture_mode(&capture_mode_)));
  if (!has_switched_) return;
  if (api_.is_cuda()) {
    api_.cuCtxSetCurrent(earlier_context_);
  } else {
    api_.hipSetDevice(earlier_device_);
  }
}

Handle own_stream(Place place, Purpose purpose) {
  const On api(place);
  const std::scoped_lock lock(immortal<Pools>().mutex);
  Handle& stream = immortal<Pools>().streams[{place, purpose}];
  // Capturing a blocking stream makes the driver refuse legacy-stream work, not run it by mistake.
  const int flags = purpose == Purpose::kCapture ? kBlocking : kNonBlocking;
  if (stream == nullptr) api->require(api->stream_create(&stream, flags), "making a stream");
  return stream;
}

void run_now(Place place, std::string_view what,
             const std::function<int(const Api&, Handle)>& submit) {
  Handle stream = own_stream(place, Purpose::kService);
  const On api(place);
  api->require(submit(*api, stream), what);
  api->require(api->stream_synchronize(stream), what);
}

SideStream::SideStream(Place place, Handle other) : place_(place) {
  const On api(place);
  int theirs = 0;  // Lower numbers are more urgent, and 0 is the default.
  priority_ = api->tolerate(api->stream_priority(other, &theirs)) && theirs < 0 ? 0 : -1;
  const std::scoped_lock lock(immortal<Pools>().mutex);
  if (auto& spare = immortal<Pools>().side_streams[{place, priority_}]; !spare.empty()) {
    stream_ = spare.back();
    spare.pop_back();
    return;
  }
  api->require(api->stream_create_with_priority(&stream_, kNonBlocking, priority_),
               "making a stream");
}

SideStream::~SideStream() {
  const std::scoped_lock lock(immortal<Pools>().mutex);
  immortal<Pools>().side_streams[{place_, priority_}].push_back(stream_);
}

Event::Event(Place place, Handle stream) : place_(place), stream_(stream) {
  const On api(place);
  {
    const std::scoped_lock lock(immortal<Pools>().mutex);
    if (auto& spare = immortal<Pools>().events[place]; !spare.empty()) {
      event_ = spare.back();
      spare.pop_back();
    }
  }
  if (event_ == nullptr) api->require(api->event_create(&event_, kNoTiming), "making an event");
  api->require(api->event_record(event_, api->native(stream)), "recording an event");
}

Event::~Event() {
  const std::scoped_lock lock(immortal<Pools>().mutex);
  immortal<Pools>().events[place_].push_back(event_);
}

}  // namespace ms::gpu
