#include "rig.hpp"

#include <dlfcn.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <string>
#include <thread>

using namespace std::chrono_literals;

void eventually(const std::function<bool()>& condition) {
  for (auto end = std::chrono::steady_clock::now() + 20s; !condition();) {
    CHECK(std::chrono::steady_clock::now() < end);
    std::this_thread::yield();
  }
}

void settle() { std::this_thread::sleep_for(50ms); }

void* model_function(const char* name) {
  std::string path = std::string(std::getenv("FI_PROVIDER_PATH")) + "/libcximodel-fi.so";
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  CHECK(library);
  return dlsym(library, name);
}

int64_t statistic(const char* name) {
  return reinterpret_cast<int64_t (*)(const char*)>(model_function("cxi_model_stat"))(name);
}

void fail(const char* kind, int nth) {
  reinterpret_cast<void (*)(const char*, int)>(model_function("cxi_model_fail"))(kind, nth);
}

void hold(bool held) {
  reinterpret_cast<void (*)()>(model_function(held ? "cxi_model_hold" : "cxi_model_release"))();
}

fi_info* default_hints() {
  fi_info* hints = fi_allocinfo();
  hints->fabric_attr->prov_name = strdup("cxi");
  hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  return hints;
}

int find_nics(fi_info* hints, fi_info** found) {
  return fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, found);
}

Rig::Rig(const std::function<void(fi_info&)>& adjust, bool bind_counters) {
  CHECK(find_nics(default_hints(), &info) == 0);
  if (adjust) adjust(*info);
  CHECK(fi_fabric(info->fabric_attr, &fabric, nullptr) == 0);
  CHECK(fi_domain(fabric, info, &domain, nullptr) == 0);
  fi_av_attr av_attr{};
  CHECK(fi_av_open(domain, &av_attr, &av, nullptr) == 0);
  fi_cq_attr queue_attr{};
  CHECK(fi_cq_open(domain, &queue_attr, &queue, nullptr) == 0);
  CHECK(fi_endpoint(domain, info, &endpoint, this) == 0);
  CHECK(fi_ep_bind(endpoint, &av->fid, 0) == 0);
  CHECK(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV) == 0);
  if (bind_counters) {
    bound = counter();
    CHECK(fi_ep_bind(endpoint, &bound->fid, FI_READ | FI_WRITE) == 0);
  }
  size_t length = sizeof name;
  CHECK(fi_getname(&endpoint->fid, &name, &length) == -FI_EOPBADSTATE);
  CHECK(fi_enable(endpoint) == 0);
  CHECK(fi_getname(&endpoint->fid, &name, &length) == 0);
  self = insert(name);
}

fid_cntr* Rig::counter() {
  fid_cntr* opened;
  CHECK(fi_cntr_open(domain, nullptr, &opened, nullptr) == 0);
  return opened;
}

fid_mr* Rig::expose(void* base, size_t length, fid_cntr* counted, uint64_t flags, uint64_t access) {
  fid_mr* region;
  CHECK(fi_mr_reg(domain, base, length, access, 0, 0, flags, &region, nullptr) == 0);
  CHECK(fi_mr_bind(region, &endpoint->fid, 0) == 0);
  if (counted) CHECK(fi_mr_bind(region, &counted->fid, FI_REMOTE_WRITE) == 0);
  CHECK(fi_mr_enable(region) == 0);
  return region;
}

fi_addr_t Rig::insert(uint64_t peer_name) {
  fi_addr_t address;
  CHECK(fi_av_insert(av, &peer_name, 1, &address, 0, nullptr) == 1);
  return address;
}

size_t Rig::depth() {
  void* table;
  CHECK(fi_open_ops(&domain->fid, "dom_ops_v6", 0, &table, nullptr) == 0);
  size_t found;
  CHECK(static_cast<int (**)(fid*, size_t*)>(table)[4](&domain->fid, &found) == 0);
  return found;
}

static int queue_work(fid_domain* domain, When when, decltype(FI_OP_WRITE) type,
                      decltype(fi_deferred_work::op) operation) {
  fi_deferred_work work{{}, when.threshold, when.trigger, when.completion, type, operation};
  return fi_control(&domain->fid, FI_QUEUE_WORK, &work);
}

int Rig::write(When when, const void* source, size_t length, Target target) {
  iovec local{const_cast<void*>(source), length};
  fi_rma_iov remote{target.offset, length, target.key};
  fi_op_rma rma{
      endpoint, {&local, nullptr, 1, target.peer, &remote, 1, local.iov_base, 0}, when.flags};
  return queue_work(domain, when, FI_OP_WRITE, {.rma = &rma});
}

int Rig::atomic(When when, Target target, fi_op op, const uint64_t* operand) {
  fi_ioc local{const_cast<uint64_t*>(operand), 1};
  fi_rma_ioc remote{target.offset, 1, target.key};
  fi_op_atomic atomic{endpoint,
                      {&local, nullptr, 1, target.peer, &remote, 1, FI_UINT64, op, local.addr, 0},
                      when.flags};
  return queue_work(domain, when, FI_OP_ATOMIC, {.atomic = &atomic});
}

int Rig::fetch_add(When when, Target target, uint64_t* result) {
  fi_ioc local{const_cast<uint64_t*>(&kOne), 1}, fetched{result, 1};
  fi_rma_ioc remote{target.offset, 1, target.key};
  fi_op_fetch_atomic atomic{
      endpoint,
      {&local, nullptr, 1, target.peer, &remote, 1, FI_UINT64, FI_SUM, result, 0},
      {&fetched, nullptr, 1},
      when.flags};
  return queue_work(domain, when, FI_OP_FETCH_ATOMIC, {.fetch_atomic = &atomic});
}

int Rig::change(When when, fid_cntr* subject, uint64_t value, bool overwrite) {
  fi_op_cntr change{subject, value};
  return queue_work(domain, when, overwrite ? FI_OP_CNTR_SET : FI_OP_CNTR_ADD, {.cntr = &change});
}

void Rig::progress() {
  fi_cq_entry entry;
  CHECK(fi_cq_read(queue, &entry, 1) == -FI_EAGAIN);
}

fi_cq_err_entry Rig::next_error() {
  fi_cq_entry entry;
  eventually([&] { return fi_cq_read(queue, &entry, 1) == -FI_EAVAIL; });
  fi_cq_err_entry error{};
  CHECK(fi_cq_readerr(queue, &error, 0) == 1);
  CHECK(*fi_cq_strerror(queue, error.prov_errno, nullptr, nullptr, 0));
  return error;
}

cxi_model::CounterExtension& extension(fid_cntr* counter) {
  void* table;
  CHECK(fi_open_ops(&counter->fid, "cxi_counter_ops", 0, &table, nullptr) == 0);
  return *static_cast<cxi_model::CounterExtension*>(table);
}

volatile uint64_t* doorbell(fid_cntr* counter) {
  void* address;
  size_t length;
  CHECK(extension(counter).get_mmio_addr(&counter->fid, &address, &length) == 0);
  return static_cast<uint64_t*>(address);
}

Pair::Pair() {
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  child = fork();
  CHECK(child >= 0);
  is_child = child == 0;
  if (is_child) prctl(PR_SET_PDEATHSIG, SIGKILL);
  socket = ends[is_child];
  close(ends[!is_child]);
}

uint64_t Pair::swap(uint64_t mine) {
  uint64_t theirs;
  CHECK(::write(socket, &mine, sizeof mine) == sizeof mine);
  CHECK(read(socket, &theirs, sizeof theirs) == sizeof theirs);
  return theirs;
}

void Pair::join() {
  if (is_child) std::exit(0);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}
