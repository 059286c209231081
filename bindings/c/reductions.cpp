// Intercepts the making of persistent barriers and all-reduces.
#include <tuple>

#include "collective.hpp"
#include "datatype.hpp"
#include "schedules.hpp"

namespace ms::c {
namespace {

struct Reduction {
  const void* input;
  void* output;
  MPI_Count count;
  MPI_Datatype datatype;
  MPI_Op op;
};

// Gives the runtime's name for the operation, and MPI's.
std::pair<std::string, const char*> names_of(MPI_Op op) {
  const std::tuple<MPI_Op, const char*, const char*> known[]{
      {MPI_SUM, "sum", "MPI_SUM"},    {MPI_PROD, "prod", "MPI_PROD"}, {MPI_MIN, "min", "MPI_MIN"},
      {MPI_MAX, "max", "MPI_MAX"},    {MPI_LAND, "land", "MPI_LAND"}, {MPI_LOR, "lor", "MPI_LOR"},
      {MPI_LXOR, "lxor", "MPI_LXOR"}, {MPI_BAND, "band", "MPI_BAND"}, {MPI_BOR, "bor", "MPI_BOR"},
      {MPI_BXOR, "bxor", "MPI_BXOR"}};
  for (const auto& [handle, ours, theirs] : known) {
    if (handle == op) return {ours, theirs};
  }
  const char* name = "a user's operation";
#define MS_NAME(other) name = op == (other) ? #other : name
  MS_NAME(MPI_MINLOC), MS_NAME(MPI_MAXLOC);
  MS_NAME(MPI_REPLACE), MS_NAME(MPI_NO_OP), MS_NAME(MPI_OP_NULL);
#undef MS_NAME
  throw Error(
      MPI_ERR_OP, name,
      " cannot be matched; use MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, or a logical or bitwise "
      "operation");
}

bool is_bits(MPI_Datatype datatype) {
  return datatype == MPI_C_BOOL || datatype == MPI_CXX_BOOL || datatype == MPI_BYTE;
}

// Returns whether an array of the type is a plain array of its elements.
bool is_element(const Datatype& type) {
  return type.size == type.itemsize && type.extent == type.size && type.true_lower_bound == 0;
}

class BarrierOrAllreduce final : public Collective {
 public:
  // A barrier has no reduction.
  BarrierOrAllreduce(MPI_Comm comm, int mpi_code, const std::optional<Reduction>& reduction)
      : Collective(comm), is_barrier_(!reduction) {
    join(comm, mpi_code, [&] {
      std::string statement = reduction ? bind(*reduction) : "a barrier";
      plan(comm);
      return statement;
    });
  }

  [[nodiscard]] std::string name() const override { return is_barrier_ ? "barrier" : "all-reduce"; }

 private:
  // Returns what the ranks must agree on.
  std::string bind(const Reduction& reduction) {
    const auto [op, op_name] = names_of(reduction.op);
    if (reduction.count < 0) throw Error(MPI_ERR_COUNT, "the count is ", reduction.count);
    const DatatypePtr type = Datatype::read(reduction.datatype);
    op_ = op;
    element_ = is_bits(reduction.datatype) ? "uint8" : type->element;
    // MPI allows only the logical and bitwise operations on bits.
    const bool is_arithmetic = op == "sum" || op == "prod" || op == "min" || op == "max";
    ms_schedule trial{.op = op_.c_str(), .element = element_.c_str()};
    if (!is_element(*type) || reduction.datatype == MPI_2INT ||
        (is_bits(reduction.datatype) && is_arithmetic) ||
        ms_schedule_plan_partials(&trial, 1) != MS_OK) {
      throw Error(MPI_ERR_TYPE, op_name, " of ", name_of(reduction.datatype),
                  " cannot be matched; use an integer type, MPI_FLOAT or MPI_DOUBLE");
    }
    itemsize_ = type->itemsize;
    count_ = reduction.count;
    output_ = reduction.output;
    input_ = reduction.input == MPI_IN_PLACE ? output_ : const_cast<void*>(reduction.input);
    if (count_ > 0) check_buffers();
    return text("an all-reduce of ", count_, " x ", element_, " with ", op_name);
  }

  void check_buffers() const {
    if (input_ == nullptr || output_ == nullptr || output_ == MPI_IN_PLACE) {
      throw Error(MPI_ERR_BUFFER, "a buffer is null, or recvbuf is MPI_IN_PLACE");
    }
    const std::int64_t apart = std::abs(reinterpret_cast<std::intptr_t>(input_) -
                                        reinterpret_cast<std::intptr_t>(output_));
    if (apart != 0 && apart < count_ * itemsize_) {
      throw Error(MPI_ERR_BUFFER, "sendbuf and recvbuf overlap");
    }
  }

  void plan(MPI_Comm comm) {
    int rank = 0;
    int size = 0;
    check_mpi(PMPI_Comm_rank(comm, &rank));
    check_mpi(PMPI_Comm_size(comm, &size));
    partials_ = {.op = op_.c_str(),
                 .itemsize = itemsize_,
                 .element = element_.c_str(),
                 .is_synchronizing = 1};
    check(ms_schedule_plan_partials(&partials_, size));
    const bool is_wide =
        size > 2 && (partials_.headroom > 0 || partials_.wide_itemsize > itemsize_);
    bool is_on_one_node = true;
    for (int other = 0; is_on_one_node && other < size; ++other) {
      is_on_one_node = world::shares_node(world_rank(comm, other));
    }
    table_ = is_barrier_
                 ? barrier_schedule(rank, size)
                 : allreduce_schedule(rank, size, {count_, itemsize_, input_ == output_, is_wide},
                                      is_on_one_node);
    for (ms_step& step : table_.steps) step.peer = world_rank(comm, step.peer);
    for (int distance = 1; distance < size; distance *= 2) {
      watchers_.push_back(world_rank(comm, (rank + distance) % size));
    }
  }

  [[nodiscard]] ms_request* lower() const override {
    const ms_place place = place_for({input_, output_}, count_ > 0);
    void* zeroing = nullptr;
    const std::int64_t wide_bytes = table_.wide * partials_.wide_itemsize;
    const auto scratch = allocate_scratch(place, wide_bytes + table_.scratch * itemsize_, zeroing);
    ms_schedule schedule = partials_;
    schedule.steps = table_.steps.data();
    schedule.step_count = table_.steps.size();
    schedule.buffers[MS_INPUT] = input_;
    schedule.buffers[MS_OUTPUT] = output_;
    if (scratch) {
      schedule.buffers[MS_WIDE] = scratch->address;
      schedule.buffers[MS_SCRATCH] = static_cast<char*>(scratch->address) + wide_bytes;
    }
    schedule.lengths[MS_WIDE] = table_.wide;
    schedule.lengths[MS_INPUT] = schedule.lengths[MS_OUTPUT] = count_;
    schedule.lengths[MS_SCRATCH] = table_.scratch;
    return create({.schedule = &schedule,
                   .sequence = sequence_,
                   .place = place,
                   .is_read_only = count_ > 0 && is_read_only(input_) ? 1 : 0,
                   .producers = &zeroing,
                   .producer_count = zeroing != nullptr ? 1U : 0U,
                   .watchers = watchers_.data(),
                   .watcher_count = watchers_.size()},
                  {allocation_at(input_), allocation_at(output_), scratch});
  }

  bool is_barrier_;
  StepTable table_;
  std::vector<int> watchers_;
  void* input_ = nullptr;
  void* output_ = nullptr;
  std::int64_t count_ = 0;
  std::int64_t itemsize_ = 1;
  std::string element_ = "uint8";
  std::string op_ = "sum";
  ms_schedule partials_{};  // the schedule, without its steps and buffers
};

}  // namespace

extern "C" {

int MPI_Barrier_init(MPI_Comm comm, MPI_Info info, MPI_Request* request) {
  const int code = init_in_mpi(PMPI_Barrier_init, comm, info, request);
  return adopt_collective<BarrierOrAllreduce>(code, request, comm, std::nullopt);
}

int MPI_Allreduce_init(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype,
                       MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request* request) {
  const int code =
      init_in_mpi(PMPI_Allreduce_init, comm, info, request, sendbuf, recvbuf, count, datatype, op);
  return adopt_collective<BarrierOrAllreduce>(code, request, comm,
                                              Reduction{sendbuf, recvbuf, count, datatype, op});
}

#if MPI_VERSION >= 4
int MPI_Allreduce_init_c(const void* sendbuf, void* recvbuf, MPI_Count count, MPI_Datatype datatype,
                         MPI_Op op, MPI_Comm comm, MPI_Info info, MPI_Request* request) {
  const int code =
      PMPI_Allreduce_init_c(sendbuf, recvbuf, count, datatype, op, comm, info, request);
  return adopt_collective<BarrierOrAllreduce>(code, request, comm,
                                              Reduction{sendbuf, recvbuf, count, datatype, op});
}
#endif

}  // extern "C"
}  // namespace ms::c
