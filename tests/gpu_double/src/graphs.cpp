// Graphs, and the user objects whose lives they prolong.
#include <algorithm>
#include <climits>

#include "state.hpp"

namespace gpu_double {
namespace {

constexpr unsigned kNoDestructorSync = 1, kMoveReferences = 1;

// One thread runs all destructors, so one that blocks holds up the rest.
class Destructors {
 public:
  Destructors() {
    start_thread([this] { serve(); });
  }

  void post(Work destructor) {
    Lock lock(mutex_);
    pending_.push_back(std::move(destructor));
    has_work_.notify_one();
  }

 private:
  void serve() {
    for (;;) {
      Lock lock(mutex_);
      has_work_.wait(lock, [&] { return !pending_.empty(); });
      Work destructor = std::move(pending_.front());
      pending_.pop_front();
      lock.unlock();
      destructor();
      --statistics.user_objects;
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<Work> pending_;
};

bool is_count(unsigned count) { return count > 0 && count <= INT_MAX; }

void drop_references(void* handle, unsigned count) {
  References& held = state.user_objects.at(handle);
  if (count > held.count) violation("a user object lost more references than its caller owns");
  if ((held.count -= count) == 0) state.user_objects.erase(handle);
}

}  // namespace

void run_nodes(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (!device_error) node.work();
  }
}

void release_launched_graphs(int device) {
  for (auto& [handle, stream] : state.streams) {
    if (stream.device == device) stream.launched.clear();
  }
}

int graph_instantiate(void** executable, void* handle, unsigned long long) {
  Lock lock(state.mutex);
  Graph* graph = state.graphs.get(handle);
  if (!graph) return kInvalidValue;
  auto copy = std::make_shared<Graph>(*graph);
  if (int status = bind_conditionals(*copy)) return status;
  *executable = state.executables.add(std::move(copy));
  return kSuccess;
}

int graph_nodes(void* handle, void** nodes, size_t* count) {
  Lock lock(state.mutex);
  Graph* graph = state.graphs.get(handle);
  if (!graph || !count) return kInvalidValue;
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = graph->nodes[i].handle;
  return kSuccess;
}

int graph_launch(void* executable, void* handle) {
  Lock lock(state.mutex);
  Stream* stream = find_stream(handle);
  auto* found = state.executables.get(executable);
  if (!stream || !found) return kInvalidHandle;
  if (stream->capture) return invalidate(*stream->capture, kCaptureUnsupported);
  auto graph = *found;
  if (kIsHip && !graph->user_objects.empty() && !std::ranges::count(stream->launched, graph)) {
    stream->launched.push_back(graph);
  }
  Work replay = [graph] { run_nodes(*graph); };
  return enqueue(lock, *stream, {std::move(replay), {}}, &statistics.graph_launches);
}

int graph_destroy(void* graph) {
  Lock lock(state.mutex);
  for (auto& [handle, stream] : state.streams) {
    if (stream.capture && stream.capture->graph == graph && !stream.capture->has_ended) {
      violation("a graph was destroyed while it was being captured");
    }
  }
  if (Graph* found = state.graphs.get(graph)) {
    for (void* body : found->bodies) state.graphs.erase(body);
  }
  return state.graphs.erase(graph) ? kSuccess : kInvalidHandle;
}

int graph_exec_destroy(void* executable) {
  Lock lock(state.mutex);
  return state.executables.erase(executable) ? kSuccess : kInvalidHandle;
}

int user_object_create(void** handle, void* pointer, void (*destroy)(void*), unsigned count,
                       unsigned flags) {
  if (!handle || !destroy || !is_count(count) || flags != kNoDestructorSync) return kInvalidValue;
  static Destructors& destructors = *new Destructors;
  UserObject object(pointer, [destroy](void* doomed) {
    destructors.post([=] { call_back("a user object's destructor", destroy, doomed); });
  });
  ++statistics.user_objects;
  Lock lock(state.mutex);
  *handle = state.user_objects.add({std::move(object), count});
  return kSuccess;
}

int user_object_retain(void* handle, unsigned count) {
  Lock lock(state.mutex);
  References* held = state.user_objects.get(handle);
  if (!held || !is_count(count)) return kInvalidValue;
  held->count += count;
  return kSuccess;
}

int user_object_release(void* handle, unsigned count) {
  Lock lock(state.mutex);
  if (!state.user_objects.get(handle) || !is_count(count)) return kInvalidValue;
  drop_references(handle, count);
  return kSuccess;
}

int graph_retain_user_object(void* graph_handle, void* handle, unsigned count, unsigned flags) {
  Lock lock(state.mutex);
  Graph* graph = state.graphs.get(graph_handle);
  References* held = state.user_objects.get(handle);
  if (!graph || !held || !is_count(count) || flags > kMoveReferences) return kInvalidValue;
  graph->user_objects.push_back(held->object);
  if (flags == kMoveReferences) drop_references(handle, count);
  return kSuccess;
}

}  // namespace gpu_double
