// The functions that tests call; README.md describes them.
#include "objects.hpp"
#include "pool.hpp"

namespace cxi_model {
namespace {

std::map<std::string, Gauge*> gauges(Statistics& all) {
  return {
      {"slots", &all.slots},     {"requests", &all.requests},      {"counters", &all.counters},
      {"mrs", &all.regions},     {"mr_bytes", &all.exposed_bytes}, {"endpoints", &all.endpoints},
      {"domains", &all.domains}, {"portals", &all.portals}};
}

std::map<std::string, int64_t> snapshot(Statistics& all) {
  auto queued = [&](Kind kind) { return all.queued[static_cast<int>(kind)]; };
  std::map<std::string, int64_t> values{
      {"doorbells", all.doorbells},
      {"queued_writes", queued(Kind::kWrite)},
      {"queued_atomics", queued(Kind::kAtomic)},
      {"queued_fetch_atomics", queued(Kind::kFetchAtomic)},
      {"queued_counter_ops", queued(Kind::kCounterAdd) + queued(Kind::kCounterSet)},
      {"queued_write_backs", queued(Kind::kWriteBack)},
      {"plain_ops", all.plain},
      {"bytes_written", all.bytes_written},
      {"errors", all.errors},
      {"tx_full", all.again},
      {"flushes", all.flushes},
      {"pins", all.pins},
      {"counter_reads", all.counter_reads},
      {"nic", all.nic},
      {"tclass", all.traffic_class},
      {"vni", all.vni}};
  for (auto [name, gauge] : gauges(all)) {
    values[name] = gauge->now;
    values[name + "_peak"] = gauge->peak;
  }
  int nic = static_cast<int>(all.nic);
  for (auto resource : {pool::kSlots, pool::kCounters}) {
    std::string name = resource == pool::kSlots ? "nic_slots" : "nic_counters";
    values[name] = nic < 0 ? 0 : pool::in_use(nic, resource);
    values[name + "_peak"] = nic < 0 ? 0 : pool::peak(nic, resource);
  }
  return values;
}

void set_held(bool held) {
  std::lock_guard lock(model().mutex);
  model().held = held;
  model().released.notify_all();
}

}  // namespace

CXI_MODEL_EXPORT int64_t cxi_model_stat(const char* name) {
  std::lock_guard lock(model().mutex);
  auto values = snapshot(model().statistics);
  if (!values.contains(name)) give_up(std::string("no statistic is called ") + name);
  return values[name];
}

CXI_MODEL_EXPORT void cxi_model_reset_peaks() {
  std::lock_guard lock(model().mutex);
  for (auto [name, gauge] : gauges(model().statistics)) gauge->peak = gauge->now;
}

CXI_MODEL_EXPORT void cxi_model_fail(const char* kind, int nth) {
  auto bit = [](Kind chosen) { return 1U << static_cast<int>(chosen); };
  std::map<std::string, unsigned> kinds{{"write", bit(Kind::kWrite)},
                                        {"arrival", bit(Kind::kWrite)},
                                        {"atomic", bit(Kind::kAtomic)},
                                        {"fetch_atomic", bit(Kind::kFetchAtomic)},
                                        {"any", ~0U}};
  if (!kinds.contains(kind)) give_up(std::string("no kind of operation is called ") + kind);
  std::lock_guard lock(model().mutex);
  model().failing_kinds = kinds[kind];
  model().failing_in = nth;
  model().fails_on_arrival = kind == std::string("arrival");
}

CXI_MODEL_EXPORT void cxi_model_hold() { set_held(true); }
CXI_MODEL_EXPORT void cxi_model_release() { set_held(false); }

}  // namespace cxi_model
