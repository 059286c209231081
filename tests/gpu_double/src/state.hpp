// Streams, events and graphs, as the files that implement them share them. Callers hold the mutex.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine.hpp"

namespace gpu_double {

using Lock = std::unique_lock<std::mutex>;
enum CaptureMode { kGlobalCapture, kThreadLocalCapture, kRelaxedCapture };

struct HardwareQueue;

struct Mark {
  HardwareQueue* queue = nullptr;
  uint64_t position = 0;
};

struct Operation {
  Work work;
  std::vector<Mark> after;
};

struct HardwareQueue {
  std::deque<Operation> operations;
  std::condition_variable has_work;
  uint64_t submitted = 0, completed = 0;
};

using UserObject = std::shared_ptr<void>;

struct References {
  UserObject object;
  uint64_t count;
};

struct Node {
  void* handle;
  Work work;
  void* body = nullptr;  // of a WHILE node, which gets its work when it is instantiated
  uint64_t condition = 0;
};

struct Graph {
  std::vector<Node> nodes;  // in the order of capture, which respects every dependency
  std::vector<UserObject> user_objects;
  bool has_host_function = false;
  std::vector<uint64_t> conditions;  // the handles that were made for it
  std::vector<void*> bodies;         // of its conditional nodes, which it owns
};

using Frontier = std::map<void*, size_t>;  // for each stream, how much of a capture is behind us

// On HIP, one that has failed stays with its streams after it has ended.
struct Capture {
  void* origin;
  int mode;
  uint64_t id;
  void* graph;
  std::thread::id thread = std::this_thread::get_id();
  bool is_invalid = false, has_ended = false, has_stale_nodes = false;
};

struct Stream {
  void* handle;
  int device;
  bool is_blocking, is_legacy;
  int queue_number;
  int priority = 0;  // Urgent streams have hardware queues of their own.
  Mark last{};
  std::shared_ptr<Capture> capture{};
  Frontier frontier{};
  void* last_node = nullptr;                       // what capture_info points to
  std::vector<std::shared_ptr<Graph>> launched{};  // HIP holds them until a synchronisation

  bool is_actively_captured() const { return capture && !capture->is_invalid; }
};

struct Event {
  int device;
  bool is_timed;
  void* stream = nullptr;
  Mark mark{};
  std::shared_ptr<Capture> capture{};
  Frontier frontier{};
  std::shared_ptr<std::chrono::steady_clock::time_point> time{};
};

void* new_handle();  // Handles are never reused, so a stale one is noticed.

template <class T>
struct Table : std::map<void*, T> {
  void* add(T object) { return this->emplace(new_handle(), std::move(object)).first->first; }
  T* get(void* handle) {
    auto found = this->find(handle);
    return found == this->end() ? nullptr : &found->second;
  }
};

struct State {
  std::mutex mutex;
  std::condition_variable progress;
  uint64_t completed = 0;
  std::map<std::pair<int, int>, HardwareQueue> queues;
  Table<Stream> streams;
  Table<Event> events;
  Table<Graph> graphs;
  Table<std::shared_ptr<Graph>> executables;
  Table<References> user_objects;  // those that the application holds
  void* legacy[kMostDevices]{};
};
extern State& state;

// streams.cpp
void start_thread(Work body);
Stream* find_stream(void* handle);
int enqueue(Lock& lock, Stream& stream, Operation operation, std::atomic<int64_t>* statistic);
int observe(Lock& lock, const std::vector<Mark>& marks, bool waits);

// captures.cpp
int invalidate(Capture& capture, int status);
int capture_work(Stream& stream, Work work);
int refuse_query_in_strict_capture();
int refuse_in_any_capture(int status);
void dissolve_capture(void* origin);

// conditionals.cpp
int bind_conditionals(Graph& executable);

// graphs.cpp
void run_nodes(const Graph& graph);
void release_launched_graphs(int device);

}  // namespace gpu_double
