// The device kernel, on the GPU double. In each case the accesses that a flag orders lie in
// launches that overlap, so the driver's own locks cannot stand in for it.
#include <dlfcn.h>

#include "gpu/compiler.hpp"
#include "rig.hpp"

namespace {

constexpr ms_place kGpu{MS_HIP, 0};
constexpr std::uint32_t kExchanges = 6;

class GpuRank {
 public:
  explicit GpuRank(const Rank& rank) : rank_(rank), stream_(new_stream()) {}

  Array array(std::int64_t count, Memory memory = Memory::kPrivate) const {
    Array made(count, memory);
    ms_gpu_memory* owner = nullptr;
    void* address = nullptr;
    const ms_region region = made.region();
    ok(ms_gpu_allocate(kGpu, region.shape[0] * region.strides[0], stream_, &owner, &address));
    made.data.reset(static_cast<std::uint32_t*>(address), [owner](void*) { ms_gpu_free(owner); });
    return made;
  }

  Request message(ms_step_kind kind, const Array& array, int tag, Mode mode,
                  std::uint64_t parts = 0) const {
    const ms_region region = array.region();
    const ms_step step = step_of(kind, 1 - rank_.number, mode);
    const ms_schedule schedule{&step, 1, &region, 1, tag};
    return rank_.request({.schedule = &schedule,
                          .place = kGpu,
                          .partitions = parts,
                          .is_send = kind == MS_STEP_SEND},
                         {array});
  }

  // A function in the stream, which may touch the GPU's memory.
  void kernel(std::function<void()> body) {
    using Launch = int(void*, void (*)(std::function<void()>*), std::function<void()>*);
    auto* launch = reinterpret_cast<Launch*>(
        dlsym(dlopen("libgpu_double.so", RTLD_NOW), "gpu_double_launch_function"));
    CHECK(launch(stream_, [](auto* own) { (*own)(); }, &kernels_.emplace_back(body)) == 0);
  }

  // Both ranks send `sent` and receive `received`, by turns in one launch and in two.
  void exchange(const std::vector<ms_request*>& requests, const std::vector<Array>& sent,
                const std::vector<Array>& received) {
    Queue queue(kPatience, kGpu.vendor, stream_);
    rank_.match(requests);
    ok(queue.finish());
    rank_.meet();
    for (std::uint32_t step = 0; step < kExchanges; ++step) {
      kernel([=, stamp = 2 * step + rank_.number] {
        for (const Array& array : sent) array.fill(stamp);
      });
      if (step % 3 == 2) {
        queue.start(requests);
        queue.wait();
      } else {
        ok(ms_enqueue(queue, requests.data(), requests.size()));
      }
      kernel([=, stamp = 2 * step + 1 - rank_.number] {
        for (const Array& array : received) CHECK(array.holds(stamp));
      });
    }
    ok(queue.finish());
    kernels_.clear();
    rank_.meet();
  }

  [[nodiscard]] void* stream() const { return stream_; }

 private:
  static void* new_stream() {
    void* stream = nullptr;
    CHECK(ms::gpu::Api::of(kGpu.vendor).stream_create(&stream, ms::gpu::kNonBlocking) == 0);
    return stream;
  }

  const Rank& rank_;
  void* stream_;
  std::deque<std::function<void()>> kernels_;
};

void on_two_ranks(const std::function<void(const Rank&)>& body) {
  Job job(Route::kShm, 2);
  job.run(body);
  ms_gpu_run_deferred_frees();
}

void swap_messages(int messages, std::int64_t count, Mode mode, std::string_view method) {
  on_two_ranks([&](const Rank& rank) {
    GpuRank gpu(rank);
    std::vector<Array> sent, received;
    std::vector<Request> owned;
    std::vector<ms_request*> requests;
    for (int tag = 0; tag < messages; ++tag) {
      sent.push_back(gpu.array(count));
      received.push_back(gpu.array(count, Memory::kStrided));
      for (const auto kind : {MS_STEP_SEND, MS_STEP_RECV}) {
        const Array& array = kind == MS_STEP_SEND ? sent.back() : received.back();
        requests.push_back(owned.emplace_back(gpu.message(kind, array, tag, mode)).get());
      }
    }
    gpu.exchange(requests, sent, received);
    CHECK(travels(owned.back(), method));
  });
}

}  // namespace

CASE(packets_are_shared_among_blocks) {
  swap_messages(3, 3000, Mode::kAlternating, "in packets");
  swap_messages(2, 10, Mode::kStandard, "in packets");
}

CASE(large_messages_are_shared_among_blocks) {
  swap_messages(2, 40'000, Mode::kAlternating, "staged on the receiver's GPU");
}

// One block's tally sizes the lanes that the others copy. Every other start takes a detour.
CASE(counts_and_detours_reach_every_block) {
  constexpr std::int64_t kCount = 40'000;
  struct Planner {
    std::vector<ms_step> steps;
    int calls = 0;
  };
  const auto plan_start = [](void* context, const ms_start_counts* counts, ms_start_plan* plan) {
    auto& planner = *static_cast<Planner*>(context);
    CHECK(counts->received[0] == 4 * kCount);
    *plan = {MS_PLAN_DIRECT};
    if (++planner.calls % 2 == 0)
      *plan = {MS_PLAN_REST, planner.steps.data(), planner.steps.size()};
    return MS_OK;
  };
  on_two_ranks([&](const Rank& rank) {
    GpuRank gpu(rank);
    const int peer = 1 - rank.number, tag = 0;
    const ms_step piped{.count = 4 * kCount, .round = 1, .peer = peer, .flags = MS_PIPED};
    Planner planner{{piped, piped}};
    planner.steps[0].source_buffer = MS_INPUT;
    planner.steps[1].target_buffer = MS_OUTPUT;
    planner.steps[1].kind = MS_STEP_RECV;
    const Array sent = gpu.array(kCount), received = gpu.array(kCount), rows = gpu.array(2);
    gpu.kernel([=] { rows[0] = kCount; });
    const ms_stream_counts counts{.send_counts = {&rows[0], 4, 4},
                                  .recv_counts = {&rows[1], 4, 4},
                                  .send_rows = kCount,
                                  .recv_rows = kCount,
                                  .row_bytes = 4,
                                  .peers = &peer,
                                  .tags = &tag,
                                  .peer_count = 1,
                                  .plan = plan_start,
                                  .planner = &planner,
                                  .table_bytes = 1,
                                  .widest_round = 2};
    const ms_schedule schedule{.steps = planner.steps.data(),
                               .step_count = planner.steps.size(),
                               .buffers = {nullptr, sent.data.get(), received.data.get()},
                               .lengths = {0, 4 * kCount, 4 * kCount},
                               .itemsize = 1,
                               .element = "uint8",
                               .is_replannable = 1,
                               .counts = &counts};
    const Request request =
        rank.request({.schedule = &schedule, .sequence = 1, .place = kGpu}, {sent, received, rows});
    gpu.exchange({request.get()}, {sent}, {received});
    CHECK(planner.calls == kExchanges);
  });
}

// The first round reads the very elements that the peer writes in the second.
CASE(a_direct_write_waits_for_its_clearance) {
  constexpr std::int64_t kCount = 20'000;
  on_two_ranks([&](const Rank& rank) {
    GpuRank gpu(rank);
    const int peer = 1 - rank.number;
    const Plan plan{{{.count = kCount,
                      .target = kCount,
                      .kind = MS_STEP_COPY,
                      .target_buffer = MS_OUTPUT,
                      .source_buffer = MS_OUTPUT},
                     {.count = kCount,
                      .round = 1,
                      .peer = peer,
                      .kind = MS_STEP_SEND,
                      .source_buffer = MS_INPUT},
                     {.count = kCount,
                      .round = 1,
                      .peer = peer,
                      .kind = MS_STEP_RECV,
                      .target_buffer = MS_OUTPUT}},
                    gpu.array(kCount),
                    gpu.array(2 * kCount)};
    Array first_half(kCount);
    first_half.data = plan.output.data;
    const ms_schedule flat = plan.flat();
    const Request request =
        rank.request({.schedule = &flat, .sequence = 1, .place = kGpu}, {plan.input, plan.output});
    gpu.exchange({request.get()}, {plan.input}, {first_half});
    CHECK(travels(request, "written directly"));
  });
}

// HIP has no WHILE node.
CASE(a_thread_launches_a_loops_replays) {
  on_two_ranks([&](const Rank& rank) {
    GpuRank gpu(rank);
    const Array count = gpu.array(1);
    Queue queue(kPatience, kGpu.vendor, gpu.stream());
    const Graph graph = queue.record([&] { gpu.kernel([&] { count[0] += 64; }); });
    for (std::uint32_t loop = 0; loop < kExchanges; ++loop) {
      gpu.kernel([&] { count[0] = 0; });
      ok(ms_enqueue_loop(queue, graph.get(), 9, reinterpret_cast<char*>(count.data.get()) + 1, 1));
      gpu.kernel([&] { CHECK(count[0] == 256); });
    }
    ok(queue.finish());
  });
}

// There are two parts to a group, and three blocks that await each of the receiver's.
CASE(blocks_mark_and_await_parts) {
  static constexpr const char* kSource = R"(
    #include "device.h"
    extern "C" __global__ void produce(mpistream_handle handle, unsigned* data, unsigned stamp) {
      if (threadIdx.x == 1) data[blockIdx.x] = stamp;
      __syncthreads();
      if (threadIdx.x == 0) pready(handle, blockIdx.x);
    }
    extern "C" __global__ void consume(mpistream_handle handle, unsigned* data, unsigned stamp) {
      if (threadIdx.x == 0) pwait(handle, blockIdx.x / 3);
      __syncthreads();
      if (data[blockIdx.x / 3 * 2 + threadIdx.x] != stamp) __builtin_trap();
    })";
  on_two_ranks([&](const Rank& rank) {
    const bool sends = rank.number == 0;
    const ms::gpu::Source sources[] = {{"parts.cu", kSource},
                                       {"device.h", getenv("DEVICE_HEADER")}};
    const ms::gpu::On api(ms::to_place(kGpu));
    ms::gpu::Handle module = ms::gpu::compile_and_load(ms::to_place(kGpu), sources),
                    kernel = nullptr;
    CHECK(api->module_function(&kernel, module, sends ? "produce" : "consume") == 0);
    GpuRank gpu(rank);
    const Array array = gpu.array(128);
    const unsigned parts = sends ? 128 : 64;
    const Request end =
        gpu.message(sends ? MS_STEP_SEND : MS_STEP_RECV, array, 0, Mode::kStandard, parts);
    Queue queue(kPatience, kGpu.vendor, gpu.stream());
    rank.match({end.get()});
    std::uint64_t handle = ms_request_handle(end.get());
    std::uint32_t* data = array.data.get();
    for (std::uint32_t stamp = 1; stamp <= 2 * kExchanges; ++stamp) {
      queue.start({end.get()});
      if (sends) std::this_thread::sleep_for(std::chrono::milliseconds(20));
      void* arguments[] = {&handle, &data, &stamp};
      CHECK(api->launch(kernel, sends ? parts : 3 * parts, 1, 1, 2, 1, 1, 0, gpu.stream(),
                        arguments, nullptr) == 0);
      queue.wait();
      ok(queue.finish());
      rank.meet();  // so that the receiver's next kernel begins before the sender's
    }
  });
}
