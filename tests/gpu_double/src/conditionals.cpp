// CUDA's WHILE nodes, and the graphs that are built node by node around them.
#include <algorithm>
#include <functional>
#include <utility>

#include "state.hpp"

namespace gpu_double {
namespace {

constexpr int kKernelNode = 0, kChildNode = 4, kConditionalNode = 13, kWhile = 1;
constexpr int kNotSupported = 801;

struct KernelParameters {
  void* function;
  Triple grid, block;
  unsigned shared_bytes;
  void **arguments, **extra;
};

struct ConditionalParameters {
  uint64_t handle;
  int type;
  unsigned size;
  void** bodies;
  void* context;
};

struct NodeParameters {
  int type, reserved[3];
  union {
    char bytes[240];
    KernelParameters kernel;
    void* child;
    ConditionalParameters conditional;
  };
};

std::mutex values_mutex;
std::map<uint64_t, std::optional<bool>>& values = *new std::map<uint64_t, std::optional<bool>>;

// A handle without a default has no value until a kernel sets one.
bool take_value(uint64_t handle) {
  Lock lock(values_mutex);
  auto value = std::exchange(values.at(handle), std::nullopt);
  if (!value) violation("a WHILE node's condition was not set before it was read");
  return *value;
}

bool is_zero_after(const NodeParameters& parameters, size_t used) {
  return !(parameters.reserved[0] | parameters.reserved[1] | parameters.reserved[2]) &&
         std::all_of(parameters.bytes + used, std::end(parameters.bytes), std::logical_not());
}

int make_node(Node& node, Graph& graph, NodeParameters& parameters) {
  if (parameters.type == kKernelNode &&
      is_zero_after(parameters, offsetof(KernelParameters, extra))) {
    auto [function, grid, block, shared_bytes, arguments, extra] = parameters.kernel;
    auto work = kernel_work(function, grid, block, arguments);
    return work && !shared_bytes ? answer(&node.work, *work) : kInvalidValue;
  }
  if (parameters.type == kChildNode && is_zero_after(parameters, sizeof parameters.child)) {
    Graph* child = state.graphs.get(parameters.child);
    if (!child) return kInvalidValue;
    if (!child->bodies.empty()) return kNotSupported;
    graph.has_host_function |= child->has_host_function;
    node.work = [copy = *child] { run_nodes(copy); };
    return kSuccess;
  }
  auto& conditional = parameters.conditional;
  if (parameters.type != kConditionalNode || !is_zero_after(parameters, sizeof conditional) ||
      conditional.type != kWhile || conditional.size != 1 || !conditional.context ||
      !std::erase(graph.conditions, conditional.handle)) {
    return kInvalidValue;
  }
  node.condition = conditional.handle;
  conditional.bodies = &graph.bodies.emplace_back(node.body = state.graphs.add({}));
  return kSuccess;
}

}  // namespace

int driver_version() { return setting("GPU_DOUBLE_DRIVER_VERSION", 13000); }

int graph_create(void** graph, unsigned flags) {
  Lock lock(state.mutex);
  return flags ? kInvalidValue : answer(graph, state.graphs.add({}));
}

int condition_create(uint64_t* handle, void* graph_handle, void* context, unsigned,
                     unsigned flags) {
  if (driver_version() < 12040) return kNotSupported;
  if (flags) violation("a condition's default value is not modelled");
  Lock lock(state.mutex);
  Graph* graph = state.graphs.get(graph_handle);
  if (!graph || !context) return kInvalidValue;
  Lock other(values_mutex);
  values[graph->conditions.emplace_back(reinterpret_cast<uint64_t>(new_handle()))];
  return answer(handle, graph->conditions.back());
}

int graph_add_node(void** handle, void* graph_handle, void** dependencies, void* edges,
                   size_t count, void* parameters) {
  Lock lock(state.mutex);
  Graph* graph = state.graphs.get(graph_handle);
  if (!graph || !parameters || edges) return kInvalidValue;
  if (graph->nodes.empty() ? count != 0
                           : count != 1 || *dependencies != graph->nodes.back().handle) {
    violation("a graph that is not a chain is not modelled");
  }
  Node node{new_handle(), {}};
  if (int status = make_node(node, *graph, *static_cast<NodeParameters*>(parameters)))
    return status;
  return answer(handle, graph->nodes.emplace_back(std::move(node)).handle);
}

int bind_conditionals(Graph& executable) {
  if (!executable.conditions.empty()) return kInvalidValue;  // Each handle needs its node.
  for (Node& node : executable.nodes) {
    if (!node.body) continue;
    const Graph& body = state.graphs.at(node.body);
    if (body.has_host_function) return kInvalidValue;
    node.work = [body, condition = node.condition] {
      while (!device_error && take_value(condition)) run_nodes(body);
    };
  }
  return kSuccess;
}

void set_condition(unsigned long long handle, unsigned value) {
  Lock lock(values_mutex);
  if (!values.contains(handle)) violation("a kernel set a condition that does not exist");
  values[handle] = value != 0;
}

}  // namespace gpu_double
