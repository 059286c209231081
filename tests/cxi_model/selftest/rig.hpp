// What the self-test's cases share: registration, and thin wrappers over the libfabric calls.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_trigger.h>

#include <cstdint>
#include <cstdlib>
#include <functional>

#include "src/abi.hpp"

bool add_case(const char* name, void (*run)(), const char* rule);
[[noreturn]] void check_failed(const char* text, const char* file, int line);

// A case that the model must abort, with a message that contains `rule`.
#define FATAL_CASE(name, rule)                                  \
  static void name();                                           \
  static const bool name##_added = add_case(#name, name, rule); \
  static void name()
#define CASE(name) FATAL_CASE(name, nullptr)
#define CHECK(...) ((__VA_ARGS__) ? void() : check_failed(#__VA_ARGS__, __FILE__, __LINE__))

inline void set(const char* name, const char* value) { setenv(name, value, 1); }
void eventually(const std::function<bool()>& condition);
void settle();  // Long enough for anything that is going to happen.
inline uint64_t load(const uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }

void* model_function(const char* name);
int64_t statistic(const char* name);
void fail(const char* kind, int nth);
void hold(bool held);

fi_info* default_hints();
int find_nics(fi_info* hints, fi_info** found);

struct Target {
  fi_addr_t peer;
  uint64_t key;
  uint64_t offset = 0;
};

struct When {
  fid_cntr* trigger;
  uint64_t threshold;
  fid_cntr* completion = nullptr;
  uint64_t flags = 0;
};

// An enabled endpoint and all it needs. Cases end with their process, so nothing is closed.
struct Rig {
  explicit Rig(const std::function<void(fi_info&)>& adjust = {}, bool bind_counters = true);

  fid_cntr* counter();
  fid_mr* expose(void* base, size_t length, fid_cntr* counted = nullptr, uint64_t flags = 0,
                 uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE);
  Target own(fid_mr* region, uint64_t offset = 0) { return {self, fi_mr_key(region), offset}; }
  fi_addr_t insert(uint64_t peer_name);
  size_t depth();

  int write(When, const void* source, size_t length, Target);
  int atomic(When, Target, fi_op = FI_SUM, const uint64_t* operand = &kOne);
  int fetch_add(When, Target, uint64_t* result);
  int change(When, fid_cntr* subject, uint64_t value, bool overwrite = false);

  void progress();
  fi_cq_err_entry next_error();

  static constexpr uint64_t kOne = 1;
  fi_info* info;
  fid_fabric* fabric;
  fid_domain* domain;
  fid_av* av;
  fid_cq* queue;
  fid_ep* endpoint;
  fid_cntr* bound = nullptr;
  uint64_t name;
  fi_addr_t self;
};

cxi_model::CounterExtension& extension(fid_cntr*);
volatile uint64_t* doorbell(fid_cntr*);

// Forks. Use it before libfabric is first called.
struct Pair {
  Pair();
  uint64_t swap(uint64_t mine);
  void join();  // The child exits here.

  int child, socket;
  bool is_child;
};
