// Intercepts the making and freeing of communicators, and keeps each one's context in an attribute.
#include "context.hpp"

#include "world.hpp"

namespace ms::c {
namespace {

using ContextPtr = std::shared_ptr<Context>;

enum Ancestor : std::uint64_t { kWorld = 1, kSelf, kFirstRank };

int context_key = MPI_KEYVAL_INVALID;

// This is SplitMix64's finalizer.
std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Ranks make a communicator's children in the same order, so they need not talk to number them.
// The parts of one split share a number, which is safe since they have no rank in common.
std::uint64_t next_child(Context& parent) {
  return scramble(scramble(parent.space) + ++parent.children);
}

ContextPtr* new_attribute(std::uint64_t space) {
  return new ContextPtr(std::make_shared<Context>(space));
}

void attach(MPI_Comm comm, std::uint64_t space) {
  check_mpi(PMPI_Comm_set_attr(comm, context_key, new_attribute(space)));
}

// This covers every form of MPI_Comm_dup, the nonblocking ones too.
int on_duplicate(MPI_Comm, int, void*, void* parent, void* child, int* is_copied) {
  return guard(MPI_COMM_NULL, "MPI_Comm_dup", [&] {
    *static_cast<void**>(child) = new_attribute(next_child(**static_cast<ContextPtr*>(parent)));
    *is_copied = 1;
  });
}

int on_delete(MPI_Comm comm, int, void* attribute, void*) {
  const std::unique_ptr<ContextPtr> context(static_cast<ContextPtr*>(attribute));
  (*context)->errors_to.compare_exchange_strong(comm, MPI_COMM_WORLD);
  return MPI_SUCCESS;
}

class Group : NonCopyable {
 public:
  Group(int (*get)(MPI_Comm, MPI_Group*), MPI_Comm comm) { check_mpi(get(comm, &group_)); }
  ~Group() { PMPI_Group_free(&group_); }

  [[nodiscard]] std::vector<int> world_ranks(const std::vector<int>& ranks) const {
    const Group world(PMPI_Comm_group, MPI_COMM_WORLD);
    std::vector<int> translated(ranks.size());
    check_mpi(PMPI_Group_translate_ranks(group_, static_cast<int>(ranks.size()), ranks.data(),
                                         world.group_, translated.data()));
    return translated;
  }

  [[nodiscard]] bool is_in_world() const {
    const Group world(PMPI_Comm_group, MPI_COMM_WORLD);
    MPI_Group strangers = MPI_GROUP_EMPTY;
    int count = 0;
    check_mpi(PMPI_Group_difference(group_, world.group_, &strangers));
    check_mpi(PMPI_Group_size(strangers, &count));
    if (strangers != MPI_GROUP_EMPTY) PMPI_Group_free(&strangers);
    return count == 0;
  }

 private:
  MPI_Group group_ = MPI_GROUP_NULL;
};

// Gives the child a context, after a call that is collective on `parent`.
int inherit(int code, MPI_Comm parent, const MPI_Comm* child) {
  if (code != MPI_SUCCESS) return code;
  return guard(parent, "making a communicator", [&] {
    const ContextPtr context = Context::of(parent);
    if (!context) return;
    const std::uint64_t space = next_child(*context);
    if (*child != MPI_COMM_NULL) attach(*child, space);
  });
}

// Gives a context to a child with no such parent. Its ranks take the greatest of their proposals.
int negotiate(int code, const MPI_Comm* child) {
  if (code != MPI_SUCCESS || *child == MPI_COMM_NULL || context_key == MPI_KEYVAL_INVALID) {
    return code;
  }
  return guard(*child, "making a communicator", [comm = *child] {
    const bool is_inter = is_intercommunicator(comm);
    if (!Group(PMPI_Comm_group, comm).is_in_world()) return;  // Others may not link this library.
    if (is_inter && !Group(PMPI_Comm_remote_group, comm).is_in_world()) return;

    static Context own(kFirstRank + world_rank(MPI_COMM_SELF, 0));
    auto space = static_cast<std::int64_t>(next_child(own));
    // An intercommunicator gives each group the other's maximum, so there it takes two turns.
    for (int turn = is_inter ? 2 : 1; turn > 0; --turn) {
      std::int64_t greatest = 0;
      check_mpi(PMPI_Allreduce(&space, &greatest, 1, MPI_INT64_T, MPI_MAX, comm));
      space = std::max(space, greatest);
    }
    attach(comm, space);
  });
}

int release(int (*release_comm)(MPI_Comm*), MPI_Comm* comm, const char* call) {
  if (comm == nullptr) return release_comm(comm);
  const int code = guard(*comm, call, [&] {
    const ContextPtr context = Context::of(*comm);
    if (!context) return;
    if (context->collectives > 0) finish_agreements(*comm, timeout_or_default());
    context->errors_to = has_handler(*comm, MPI_ERRORS_RETURN) ? MPI_COMM_NULL : MPI_COMM_WORLD;
  });
  return code != MPI_SUCCESS ? code : release_comm(comm);
}

}  // namespace

void Context::open() {
  check_mpi(PMPI_Comm_create_keyval(on_duplicate, on_delete, &context_key, nullptr));
  attach(MPI_COMM_WORLD, kWorld);
  attach(MPI_COMM_SELF, kSelf);
}

std::uint64_t Context::series_of(std::uint64_t sequence, int leader) const {
  return scramble(scramble(scramble(space) + sequence) + leader) | MS_FIRST_FREE_SERIES;
}

ContextPtr Context::of(MPI_Comm comm) {
  if (context_key == MPI_KEYVAL_INVALID || comm == MPI_COMM_NULL) return nullptr;
  void* attribute = nullptr;
  int is_there = 0;
  check_mpi(PMPI_Comm_get_attr(comm, context_key, static_cast<void*>(&attribute), &is_there));
  if (is_there == 0) return nullptr;
  const ContextPtr& context = *static_cast<ContextPtr*>(attribute);
  context->errors_to = comm;  // a duplicate's handle is not known when its context is made
  return context;
}

int world_rank(MPI_Comm comm, int peer) { return world_ranks(comm, {peer}).front(); }

std::vector<int> world_ranks(MPI_Comm comm, const std::vector<int>& peers) {
  if (comm == MPI_COMM_WORLD || peers.empty()) return peers;
  return Group(is_intercommunicator(comm) ? PMPI_Comm_remote_group : PMPI_Comm_group, comm)
      .world_ranks(peers);
}

bool is_intercommunicator(MPI_Comm comm) {
  int is_inter = 0;
  check_mpi(PMPI_Comm_test_inter(comm, &is_inter));
  return is_inter != 0;
}

extern "C" {

int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm* made) {
  return inherit(PMPI_Comm_split(comm, color, key, made), comm, made);
}

int MPI_Comm_split_type(MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm* made) {
  return inherit(PMPI_Comm_split_type(comm, type, key, info, made), comm, made);
}

int MPI_Comm_create(MPI_Comm comm, MPI_Group group, MPI_Comm* made) {
  return inherit(PMPI_Comm_create(comm, group, made), comm, made);
}

int MPI_Cart_create(MPI_Comm comm, int ndims, const int dims[], const int periods[], int reorder,
                    MPI_Comm* made) {
  return inherit(PMPI_Cart_create(comm, ndims, dims, periods, reorder, made), comm, made);
}

int MPI_Cart_sub(MPI_Comm comm, const int remain_dims[], MPI_Comm* made) {
  return inherit(PMPI_Cart_sub(comm, remain_dims, made), comm, made);
}

int MPI_Graph_create(MPI_Comm comm, int nodes, const int index[], const int edges[], int reorder,
                     MPI_Comm* made) {
  return inherit(PMPI_Graph_create(comm, nodes, index, edges, reorder, made), comm, made);
}

int MPI_Dist_graph_create(MPI_Comm comm, int count, const int sources[], const int degrees[],
                          const int destinations[], const int weights[], MPI_Info info, int reorder,
                          MPI_Comm* made) {
  const int code = PMPI_Dist_graph_create(comm, count, sources, degrees, destinations, weights,
                                          info, reorder, made);
  return inherit(code, comm, made);
}

int MPI_Dist_graph_create_adjacent(MPI_Comm comm, int indegree, const int sources[],
                                   const int in_weights[], int outdegree, const int destinations[],
                                   const int out_weights[], MPI_Info info, int reorder,
                                   MPI_Comm* made) {
  const int code = PMPI_Dist_graph_create_adjacent(comm, indegree, sources, in_weights, outdegree,
                                                   destinations, out_weights, info, reorder, made);
  return inherit(code, comm, made);
}

int MPI_Intercomm_merge(MPI_Comm comm, int high, MPI_Comm* made) {
  return inherit(PMPI_Intercomm_merge(comm, high, made), comm, made);
}

int MPI_Comm_create_group(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm* made) {
  return negotiate(PMPI_Comm_create_group(comm, group, tag, made), made);
}

int MPI_Intercomm_create(MPI_Comm local, int local_leader, MPI_Comm bridge, int remote_leader,
                         int tag, MPI_Comm* made) {
  const int code = PMPI_Intercomm_create(local, local_leader, bridge, remote_leader, tag, made);
  return negotiate(code, made);
}

int MPI_Comm_free(MPI_Comm* comm) { return release(PMPI_Comm_free, comm, __func__); }

int MPI_Comm_disconnect(MPI_Comm* comm) { return release(PMPI_Comm_disconnect, comm, __func__); }

}  // extern "C"
}  // namespace ms::c
