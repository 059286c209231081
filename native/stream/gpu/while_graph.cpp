#include "stream/gpu/while_graph.hpp"

#include "stream/gpu/kernel.hpp"

namespace ms::gpu {

Handle instantiate_while(Place place, Handle body, ms_device::LoopLaunch check) {
  Handle function = Kernel::on(place).condition();
  const On api(place);
  Handle outer = nullptr;
  if (function == nullptr || api->cuGraphCreate(&outer, 0) != 0) return nullptr;

  // Adds a node behind `last`, and makes it the last.
  const auto append = [&](Handle graph, Handle& last, NodeParameters& parameters) {
    Handle before = last;
    return api->cuGraphAddNode_v2(&last, graph, before != nullptr ? &before : nullptr, nullptr,
                                  before != nullptr ? 1 : 0, &parameters) == 0;
  };
  Handle context = api->primary_context(place.device);
  const bool has_condition =
      api->cuGraphConditionalHandleCreate(&check.condition, outer, context, 0, 0) == 0;
  void* argument = &check;
  NodeParameters checking{kKernelNode};
  checking.kernel = {function, {1, 1, 1}, {1, 1, 1}, 0, &argument};
  NodeParameters repeating{kConditionalNode};
  repeating.conditional = {check.condition, kWhile, 1, nullptr, context};
  NodeParameters replaying{kChildNode};
  replaying.child = body;

  Handle in_outer = nullptr;
  Handle in_body = nullptr;
  Handle executable = nullptr;
  const bool is_made = has_condition && append(outer, in_outer, checking) &&
                       append(outer, in_outer, repeating) &&
                       append(*repeating.conditional.body, in_body, replaying) &&
                       append(*repeating.conditional.body, in_body, checking) &&
                       api->graph_instantiate(&executable, outer, 0) == 0;
  api->graph_destroy(outer);
  return is_made ? executable : nullptr;
}

}  // namespace ms::gpu
