// A small binding of mpistream_core.h, whose ranks are threads.
#pragma once

#include <barrier>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "check.hpp"
#include "mpi_double.hpp"
#include "runtime/matching.hpp"
#include "runtime/router.hpp"

using ms::Mode;

enum class Memory : std::uint8_t { kPrivate, kShared, kStrided, kSharedRows };

// 32-bit numbers. It is freed as soon as the core has ended its lease, so a later use is caught.
class Array {
 public:
  explicit Array(std::int64_t count, Memory memory = Memory::kPrivate);

  [[nodiscard]] std::int64_t count() const { return shape_[0] * shape_[1]; }
  [[nodiscard]] std::uint32_t& operator[](std::int64_t index) const;
  [[nodiscard]] ms_region region() const {
    return {data.get(), 4, 2, shape_, strides_, nullptr, "uint32"};
  }

  // Each stamp stands for other numbers.
  void fill(std::uint32_t stamp) const;
  [[nodiscard]] bool holds(std::uint32_t stamp) const;

  std::shared_ptr<std::uint32_t> data;

 private:
  std::int64_t shape_[2];
  std::int64_t strides_[2];
};

struct FreeRequest {
  void operator()(ms_request* request) const;
};
using Request = std::unique_ptr<ms_request, FreeRequest>;
using Graph = std::unique_ptr<ms_graph, decltype([](ms_graph* graph) { ms_graph_free(graph); })>;

// A flat schedule on whole numbers, which are summed.
struct Plan {
  std::vector<ms_step> steps;
  Array input, output;

  [[nodiscard]] ms_schedule flat() const;
};

// A message of region 0.
ms_step step_of(ms_step_kind kind, int peer, Mode mode);

struct Rank {
  [[nodiscard]] Request request(ms_request_spec schedule, const std::vector<Array>& arrays) const;
  [[nodiscard]] Request message(ms_step_kind kind, const Array& array, int peer, int tag = 0,
                                Mode mode = Mode::kStandard) const;
  [[nodiscard]] Request collective(const Plan& plan, const ms_schedule& flat, int sequence) const;

  // Returns the first error, if there is one.
  [[nodiscard]] ms_status try_match(const std::vector<ms_request*>& requests) const;
  void match(const std::vector<ms_request*>& requests, Where where = Where::current()) const {
    ok(try_match(requests), where);
  }

  void meet() const { barrier->arrive_and_wait(); }
  [[nodiscard]] int next() const { return (number + 1) % size; }
  [[nodiscard]] int previous() const { return (number + size - 1) % size; }

  int number, size;
  ms_comm* comm;
  std::barrier<>* barrier;
};

// Its end checks that the core has given back every lease and left no message behind.
class Job {
 public:
  Job(Route route, int ranks, bool checks = false, ms_sharing sharing = {});
  ~Job();

  // Runs each rank on a thread of its own.
  void run(const std::function<void(const Rank&)>& body);

  World world;
  std::vector<Rank> ranks;

 private:
  std::barrier<> barrier_;
};

class Queue {
 public:
  explicit Queue(double timeout = kPatience, ms_vendor vendor = MS_HOST, void* stream = nullptr);
  Queue(const Queue&) = delete;
  ~Queue();

  operator ms_queue*() const { return queue_; }

  void start(const std::vector<ms_request*>& requests);
  void wait() { ok(ms_enqueue_wait_all(queue_)); }
  void kernel(std::function<void()> body);
  [[nodiscard]] Graph record(const std::function<void()>& enqueue);
  void replay(const Graph& graph, std::uint64_t times);
  [[nodiscard]] ms_status finish() { return ms_queue_synchronize(queue_, kPatience); }

 private:
  ms_queue* queue_ = nullptr;
  std::deque<std::function<void()>> kernels_;
};

// Whether the request's bytes travel in that way, such as "read directly".
bool travels(const Request& request, std::string_view method);

ms::FabricOptions model_nic();
