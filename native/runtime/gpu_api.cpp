// The C interface of GPUs and their memory.
#include "core/lease.hpp"
#include "gpu/compiler.hpp"
#include "gpu/deferred_free.hpp"
#include "gpu/memory.hpp"
#include "runtime/guard.hpp"

using ms::guard;

struct ms_gpu_memory {
  std::shared_ptr<std::byte> memory;
};

struct ms_gpu_stream : ms::gpu::SideStream {
  using SideStream::SideStream;
};

extern "C" {

ms_status ms_gpu_count(ms_vendor vendor, int* count) {
  return guard([&] { *count = ms::gpu::Api::of(vendor).devices(); });
}

ms_status ms_gpu_add_compiler(const char* path) {
  return guard([&] { ms::gpu::add_compiler(path); });
}

ms_status ms_gpu_select(ms_place place) {
  return guard([&] { ms::gpu::Api::of(place.vendor).select(place.device); });
}

ms_status ms_gpu_current(ms_place* place, const char** pci_address) {
  return guard([&] {
    const ms::Place current = ms::gpu::Api::current().value_or(ms::Place{});
    *place = {current.vendor, current.device};
    *pci_address =
        ms::keep(current.is_gpu() ? ms::gpu::Api::of(current.vendor).pci(current.device) : "");
  });
}

ms_status ms_gpu_locate(ms_vendor vendor, void* address, int* device) {
  return guard([&] { *device = ms::gpu::device_of(vendor, address); });
}

ms_status ms_gpu_intake_stream(ms_place place, void** stream) {
  return guard(
      [&] { *stream = ms::gpu::own_stream(ms::to_place(place), ms::gpu::Purpose::kIntake); });
}

ms_status ms_gpu_side_stream(ms_place place, void* other, ms_gpu_stream** stream) {
  return guard([&] {
    *stream = new ms_gpu_stream(ms::to_place(place), ms::gpu::Api::of(place.vendor).native(other));
  });
}

void* ms_gpu_side_stream_handle(const ms_gpu_stream* stream) { return stream->get(); }

void ms_gpu_side_stream_free(ms_gpu_stream* stream) { delete stream; }

ms_status ms_gpu_follow(ms_place place, void* follower, void* leader) {
  return guard([&] {
    const ms::gpu::Event event(ms::to_place(place), leader);
    const ms::gpu::On api(ms::to_place(place));
    api->require(api->stream_wait_event(api->native(follower), event.get(), 0), "joining streams");
  });
}

ms_status ms_gpu_capture_id(ms_place place, void* stream, uint64_t* id) {
  return guard([&] { *id = ms::gpu::On(ms::to_place(place))->capture_of(stream).id; });
}

ms_status ms_gpu_allocate(ms_place place, size_t bytes, void* stream, ms_gpu_memory** owner,
                          void** address) {
  return guard([&] {
    const ms::gpu::On api(ms::to_place(place));
    if (api->is_captured(stream)) {
      throw ms::Error(
          MS_ERR_USAGE,
          "make the array before the stream is captured, or every replay would zero it");
    }
    auto memory = ms::gpu::allocate(ms::to_place(place), bytes, ms::gpu::Sharing::kWritten);
    api->require(api->fill(memory.get(), 0, bytes, api->native(stream)), "zeroing GPU memory");
    *address = memory.get();
    *owner = new ms_gpu_memory{std::move(memory)};
  });
}

void ms_gpu_free(ms_gpu_memory* owner) { delete owner; }

void ms_gpu_end_lease_when_quiet(uint64_t lease) {
  ms::gpu::defer_free([held = ms::lease::begin(lease)] {});
}

void ms_gpu_run_deferred_frees(void) { ms::gpu::run_deferred_frees(); }

}  // extern "C"
