#include "rig.hpp"

#include <map>
#include <numeric>

namespace {

std::mutex leases_mutex;
std::map<std::uint64_t, std::vector<Array>> leases;
std::uint64_t last_lease = 0;

// Returns whether none is left.
bool end_leases() {
  const std::scoped_lock lock(leases_mutex);
  for (std::uint64_t lease = 0; ms_collect_leases(&lease, 1) == 1;) CHECK(leases.erase(lease) == 1);
  return leases.empty();
}

std::uint32_t number_for(std::uint32_t stamp, std::int64_t index) {
  return stamp * 1'000'003 + static_cast<std::uint32_t>(index);
}

}  // namespace

Array::Array(std::int64_t count, Memory memory) {
  const bool has_gaps = memory == Memory::kStrided || memory == Memory::kSharedRows;
  const std::int64_t row = !has_gaps ? count : memory == Memory::kStrided ? 2 : 256;
  const std::int64_t pitch = row + (has_gaps ? 3 : 0);
  CHECK(!has_gaps || count % row == 0);
  shape_[0] = has_gaps ? count / row : 1;
  shape_[1] = row;
  strides_[0] = 4 * pitch;
  strides_[1] = 4;
  if (memory == Memory::kShared || memory == Memory::kSharedRows) {
    void* address = nullptr;
    ok(ms_memory_allocate(4 * pitch * shape_[0], &address));
    data.reset(static_cast<std::uint32_t*>(address), ms_memory_free);
  } else {
    data.reset(new std::uint32_t[pitch * shape_[0]](), std::default_delete<std::uint32_t[]>());
  }
}

std::uint32_t& Array::operator[](std::int64_t index) const {
  return data.get()[index / shape_[1] * (strides_[0] / 4) + index % shape_[1]];
}

// Unoptimised loops are slow, so these two visit only every 61st number from the end,
// and the first few.
void Array::fill(std::uint32_t stamp) const {
  for (std::int64_t at = count() - 1; at >= 0; at -= at > 61 ? 61 : 1) {
    (*this)[at] = number_for(stamp, at);
  }
}

bool Array::holds(std::uint32_t stamp) const {
  for (std::int64_t at = count() - 1; at >= 0; at -= at > 61 ? 61 : 1) {
    if ((*this)[at] != number_for(stamp, at)) return false;
  }
  return true;
}

void FreeRequest::operator()(ms_request* request) const {
  ms_request_free(request);
  end_leases();
}

ms_schedule Plan::flat() const {
  return {.steps = steps.data(),
          .step_count = steps.size(),
          .op = "sum",
          .buffers = {nullptr, input.data.get(), output.data.get()},
          .lengths = {0, input.count(), output.count()},
          .itemsize = 4,
          .element = "uint32"};
}

Request Rank::request(ms_request_spec schedule, const std::vector<Array>& arrays) const {
  {
    const std::scoped_lock lock(leases_mutex);
    leases[schedule.lease = ++last_lease] = arrays;
  }
  schedule.name = "request";
  ms_request* request = nullptr;
  ok(ms_request_create(comm, &schedule, &request));
  return Request(request);
}

ms_step step_of(ms_step_kind kind, int peer, Mode mode) {
  ms_step step{.peer = peer, .kind = static_cast<std::uint8_t>(kind)};
  (kind == MS_STEP_SEND ? step.source_buffer : step.target_buffer) = MS_REGION;
  if (mode == Mode::kAlternating) step.flags = MS_ALTERNATING;
  if (mode == Mode::kReady && kind == MS_STEP_SEND) step.flags = MS_READY;
  return step;
}

Request Rank::message(ms_step_kind kind, const Array& array, int peer, int tag, Mode mode) const {
  const ms_region region = array.region();
  const ms_step step = step_of(kind, peer, mode);
  const ms_schedule schedule{&step, 1, &region, 1, tag};
  return request({&schedule}, {array});
}

Request Rank::collective(const Plan& plan, const ms_schedule& flat, int sequence) const {
  const int watcher = next();
  return request({.schedule = &flat,
                  .sequence = static_cast<std::uint64_t>(sequence),
                  .watchers = &watcher,
                  .watcher_count = 1},
                 {plan.input, plan.output});
}

ms_status Rank::try_match(const std::vector<ms_request*>& requests) const {
  ok(ms_comm_poll(comm));
  for (ms_request* request : requests) request->request->offer();
  ms_status status = MS_OK;
  for (ms_request* request : requests) {
    eventually([&] {
      ok(ms_comm_poll(comm));
      return (status = ms_request_test_match(request)) != MS_PENDING;
    });
    if (status != MS_OK) break;
  }
  return status;
}

ms::FabricOptions model_nic() { return {.provider = "cxi", .nic = "cxi0"}; }

// The ranks are threads, so there are no nodes to survey, and the routes are given by hand.
Job::Job(Route route, int size, bool checks, ms_sharing sharing) : world(size), barrier_(size) {
  for (int rank = 0; rank < size; ++rank) {
    auto* comm = new ms_comm(world.table(rank), rank, size, checks, {});
    const ms_comm_options options{.transport = "shm", .thread_advice = ""};
    comm->router = std::make_unique<ms::Router>(*comm, options, ms::Node());
    ms::Comm::Routes routes{.shm = ms::make_shm_transport(true)};
    for (int other = 0; other < size; ++other) {
      comm->neighbours().add(other, ms::SharedFile::own()->name());
      if (route == Route::kShm) routes.shm_peers.insert(other);
    }
    if (route == Route::kProxy)
      routes.networks.push_back(ms::make_proxy_transport(comm->mpi(), sharing));
    if (route == Route::kOfi) routes.networks.push_back(ms::make_ofi_transport(model_nic()));
    comm->connect(std::move(routes));
    ranks.push_back({rank, size, comm, &barrier_});
  }
}

Job::~Job() {
  const auto is_freed = [](const Rank& rank) {
    const ms_status status = ms_comm_free(rank.comm);
    if (status != MS_PENDING) ok(status);
    return status == MS_OK;
  };
  eventually([&] {
    for (int pass = 0; pass < 8; ++pass) std::erase_if(ranks, is_freed);
    return ranks.empty();
  });
  eventually(end_leases);
  CHECK(world.is_drained());
}

void Job::run(const std::function<void(const Rank&)>& body) {
  std::vector<std::jthread> threads;
  for (const Rank& rank : ranks) threads.emplace_back(body, rank);
}

Queue::Queue(double timeout, ms_vendor vendor, void* stream) {
  ok(ms_queue_create(timeout, vendor, stream, &queue_));
}

Queue::~Queue() {
  eventually([&] { return ms_queue_close(queue_) == MS_OK; });
  ms_queue_destroy(queue_);
}

void Queue::start(const std::vector<ms_request*>& requests) {
  ok(ms_enqueue_start(queue_, requests.data(), requests.size()));
}

void Queue::kernel(std::function<void()> body) {
  const auto call = [](void* context, ms_fault*) {
    (*static_cast<std::function<void()>*>(context))();
    return 0;
  };
  ok(ms_enqueue_kernel(queue_, call, &kernels_.emplace_back(std::move(body)), nullptr, nullptr));
}

Graph Queue::record(const std::function<void()>& enqueue) {
  ok(ms_queue_begin_graph(queue_, 0));
  enqueue();
  ms_graph* graph = nullptr;
  ok(ms_queue_end_graph(queue_, &graph));
  return Graph(graph);
}

void Queue::replay(const Graph& graph, std::uint64_t times) {
  ok(ms_enqueue_graph(queue_, graph.get(), &times, kPatience));
}

bool travels(const Request& request, std::string_view method) {
  return std::string_view(ms_request_routes(request.get())).find(method) != std::string_view::npos;
}
