// The driver behind both faces. Calls return a Status.
#pragma once

#include <functional>
#include <optional>

#include "kernel_abi.hpp"
#include "support.hpp"

namespace gpu_double {

extern const bool kIsHip;  // whose rules apply

// devices.cpp
inline constexpr int kMostDevices = 32, kProcessors = 4;
inline constexpr size_t kMemoryBytes = size_t{16} << 30;

struct Version {
  int major, minor;
};

int current_device();  // negative without a context
bool has_context(int device);
void create_context(int device);
void make_current(int device);
int device_count();
int initialize();
bool is_initialized();
int warp_size();
bool is_device(int device);
int count_devices(int* count);
std::string architecture();
Version compute_capability();
int cuda_device_attribute(int* value, int attribute, int device);
int pci_bus(int device);
int pci_address(char* text, int room, int device);
int can_access_peer(int* can, int device, int peer);

// controls.cpp
void call_back(const char* role, void (*function)(void*), void* argument);
void refuse_in_callback(const char* call);
int launch_host_function(void* stream, void (*function)(void*), void* argument);

// memory.cpp
enum class Kind {
  kDevice,
  kFineGrained,
  kUncached,
  kPool,
  kManaged,
  kPinned,
  kImported,
  kRegistered
};

struct Range {
  uintptr_t begin = 0, end = 0;
  bool holds(uintptr_t address, size_t bytes) const {
    return address >= begin && address < end && bytes <= end - address;
  }
};

struct IpcHandle {
  int process, file, device;
  Kind kind;
  uint64_t offset, bytes;
  char padding[32];
};

// As both runtimes begin theirs.
struct PointerAttributes {
  int type, device;
  void *on_device, *on_host;
};

void admit_thread_to_device_memory();
std::optional<Range> reachable_range(uintptr_t address, int device);
const char* memory_kind(const void* pointer);
bool is_private(const void* pointer);       // to its GPU
uint64_t identity_of(const void* pointer);  // the same in every process that maps it
int allocate(void** pointer, size_t bytes, Kind kind);
int free_memory(void* pointer);
int free_in_stream(void* pointer, void* stream);
int address_range(void** base, size_t* bytes, void* pointer);
int pointer_attribute(void* value, int attribute, void* pointer);
int pointer_attributes(PointerAttributes* attributes, void* pointer);
int memory_info(size_t* unused, size_t* total);
int host_register(void* pointer, size_t bytes, unsigned flags);
int host_unregister(void* pointer);
int host_on_device(void** device_pointer, void* pointer, unsigned flags);
int ipc_export(IpcHandle* handle, void* pointer);
int ipc_open(void** pointer, IpcHandle handle, unsigned flags);
int ipc_close(void* pointer);
enum class Side { kHost, kDevice, kEither };
int copy(void* to, Side to_side, const void* from, Side from_side, size_t bytes, void* stream);
int fill(void* pointer, unsigned char value, size_t bytes, void* stream);

// streams.cpp
using Work = std::function<void()>;
int submit(void* stream, Work work, std::atomic<int64_t>* statistic = nullptr);
int submit_host_function(void* stream, Work work);
void require_idle_device(const char* call);
int stream_create(void** stream, unsigned flags, int priority = 0);
int stream_flags(void* stream, unsigned* flags);
int stream_priority(void* stream, int* priority);
int stream_destroy(void* stream);
int stream_device(void* stream, int* device);
int stream_query(void* stream);
int stream_synchronize(void* stream);
int device_synchronize();

// events.cpp
int stream_wait_event(void* stream, void* event, unsigned flags);
int event_create(void** event, unsigned flags);
int event_destroy(void* event);
int event_record(void* event, void* stream);
int event_query(void* event);
int event_synchronize(void* event);
int event_elapsed(float* milliseconds, void* from, void* to);

// captures.cpp
int check_unsafe_call();  // for calls that only a relaxed capture or a relaxed thread allows
int check_synchronous_copy();
int exchange_capture_mode(int* mode);
int capture_info(void* stream, int* status, uint64_t* id, void** graph, const void** dependencies,
                 size_t* dependency_count);
int is_capturing(void* stream, int* status);
int begin_capture(void* stream, int mode);
int end_capture(void* stream, void** graph);

// graphs.cpp
int graph_instantiate(void** executable, void* graph, unsigned long long flags);
int graph_nodes(void* graph, void** nodes, size_t* count);
int graph_launch(void* executable, void* stream);
int graph_destroy(void* graph);
int graph_exec_destroy(void* executable);
int user_object_create(void** object, void* pointer, void (*destroy)(void*), unsigned count,
                       unsigned flags);
int user_object_retain(void* object, unsigned count);
int user_object_release(void* object, unsigned count);
int graph_retain_user_object(void* graph, void* object, unsigned count, unsigned flags);

// conditionals.cpp
int driver_version();
int graph_create(void** graph, unsigned flags);
int condition_create(uint64_t* handle, void* graph, void* context, unsigned value, unsigned flags);
int graph_add_node(void** node, void* graph, void** dependencies, void* edges, size_t count,
                   void* parameters);
void set_condition(unsigned long long handle, unsigned value);

// kernels.cpp
int module_load(void** module, const void* image);
int module_unload(void* module);
int module_function(void** function, void* module, const char* name);
int function_attribute(int* value, int attribute, void* function);
// Returns nothing for a launch that the driver would refuse.
std::optional<Work> kernel_work(void* function, Triple grid, Triple block, void** parameters);
bool is_launchable(Triple grid, Triple block, unsigned most_threads);
int launch(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
           unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
           void** parameters, void** extra);

}  // namespace gpu_double
