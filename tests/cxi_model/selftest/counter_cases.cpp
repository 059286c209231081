// Counters, doorbells and the resources that processes share.
#include <signal.h>
#include <unistd.h>

#include <thread>

#include "rig.hpp"

CASE(counters_have_their_widths) {
  Rig rig;
  fid_cntr* counter = rig.counter();
  CHECK(fi_cntr_add(counter, 1ULL << 48) == -FI_EINVAL);
  CHECK(fi_cntr_adderr(counter, 128) == -FI_EINVAL);
  CHECK(fi_cntr_set(counter, (1ULL << 48) - 1) == 0 && fi_cntr_add(counter, 3) == 0);
  CHECK(fi_cntr_seterr(counter, 127) == 0 && fi_cntr_adderr(counter, 2) == 0);
  CHECK(fi_cntr_read(counter) == 2 && fi_cntr_readerr(counter) == 1);
}

CASE(increments_do_not_write_back) {
  Rig rig;
  fid_cntr* counter = rig.counter();
  uint64_t shown = 0, word;
  CHECK(extension(counter).set_wb_buffer(&counter->fid, &shown, 8) == 0);
  *doorbell(counter) = 1;
  settle();
  CHECK(load(shown) == 1ULL << 63);
  When when{counter, 1, counter, cxi_model::kWriteBackFlag};
  CHECK(rig.atomic(when, rig.own(rig.expose(&word, 8))) == 0);
  eventually([&] { return load(shown) == (1ULL << 63 | 2); });
  CHECK(statistic("slots_peak") == 2);
}

CASE(every_doorbell_store_counts) {
  Rig rig;
  fid_cntr* counter = rig.counter();
  volatile uint64_t* bell = doorbell(counter);
  auto ring = [bell] {
    for (int i = 0; i < 1000; ++i) {
      asm volatile(
          "movq $1, (%0); mov $1, %%r9; mov %%r9, (%0); movnti %%r9, (%0);"
          "mov %%r9, -8(%0, %%r9, 8); lea -4096(%0), %%r13; movq $1, 4096(%%r13)"
          :
          : "r"(bell)
          : "r9", "r13", "memory");
    }
  };
  std::thread other(ring);
  ring();
  other.join();
  CHECK(fi_cntr_read(counter) == 10000 && statistic("doorbells") == 10000);
  bell[8] = 3;
  bell[16] = 0;
  eventually([&] { return fi_cntr_read(counter) == 0; });
  CHECK(fi_cntr_readerr(counter) == 3);
}

CASE(a_reset_is_not_awaited_and_leaves_the_errors) {
  set("CXI_MODEL_COUNTER_US", "1000000");
  Rig rig;
  fid_cntr *counter = rig.counter(), *subject = rig.counter();
  CHECK(fi_cntr_add(counter, 5) == 0 && fi_cntr_adderr(counter, 1) == 0);
  CHECK(fi_cntr_set(counter, 0) == 0 && rig.change({counter, 6}, subject, 1) == 0);
  eventually([&] { return fi_cntr_read(counter) == 0; });
  CHECK(fi_cntr_read(subject) == 1 && fi_cntr_readerr(counter) == 1);
}

CASE(older_releases_read_stale_values) {
  set("CXI_MODEL_VERSION", "1.22");
  set("CXI_MODEL_COUNTER_US", "1000000");
  Rig rig;
  fid_cntr* counter = rig.counter();
  CHECK(fi_cntr_add(counter, 5) == 0 && fi_cntr_read(counter) == 0 && fi_cntr_read(counter) == 0);
  eventually([&] { return fi_cntr_read(counter) == 5; });
}

CASE(a_closed_counter_stays_charged) {
  set("CXI_MODEL_COUNTERS", "2");
  Rig rig;
  fid_cntr* extra = rig.counter();
  CHECK(fi_close(&extra->fid) == 0 && statistic("counters") == 1);
  CHECK(fi_cntr_open(rig.domain, nullptr, &extra, nullptr) == -FI_EDOMAIN);
}

CASE(a_regions_counter_runs_ahead_of_a_flushed_write) {
  set("CXI_MODEL_LANDING_US", "1000000");
  Rig rig;
  uint64_t data = 0, flag = 0;
  fid_cntr *landed = rig.counter(), *delivered = rig.counter();
  CHECK(rig.atomic({landed, 1}, rig.own(rig.expose(&flag, 8))) == 0);
  When when{rig.bound, 0, delivered, FI_DELIVERY_COMPLETE};
  CHECK(rig.write(when, &Rig::kOne, 8, rig.own(rig.expose(&data, 8, landed))) == 0);
  eventually([&] { return load(flag) == 1; });
  CHECK(load(data) == 0 && fi_cntr_read(delivered) == 0);
  eventually([&] { return fi_cntr_read(delivered) == 1; });
  CHECK(load(data) == 1);
}

CASE(other_faults_reach_the_previous_handler) {
  Rig rig;
  signal(SIGSEGV, [](int) { _exit(0); });
  doorbell(rig.counter());
  raise(SIGSEGV);
  CHECK(false);
}

FATAL_CASE(doorbell_is_read, "not a plain 64-bit store") {
  Rig rig;
  __atomic_fetch_add(doorbell(rig.counter()), 1, __ATOMIC_RELAXED);
}

FATAL_CASE(doorbell_at_a_wrong_offset, "no register") {
  Rig rig;
  doorbell(rig.counter())[1] = 1;
}

FATAL_CASE(doorbell_outlives_its_counter, "after its counter was closed") {
  Rig rig;
  fid_cntr* counter = rig.counter();
  volatile uint64_t* bell = doorbell(counter);
  fi_close(&counter->fid);
  *bell = 1;
}

CASE(processes_share_counters_and_slots) {
  set("CXI_MODEL_COUNTERS", "2");
  set("CXI_MODEL_TLES", "10");
  set("FI_CXI_ENABLE_TRIG_OP_LIMIT", "1");
  Pair pair;
  Rig rig;
  CHECK(rig.depth() == 2 && rig.change({rig.bound, 1}, rig.bound, 1) == 0);
  pair.swap(0);
  fid_cntr* extra;
  CHECK(fi_cntr_open(rig.domain, nullptr, &extra, nullptr) == -FI_EDOMAIN);
  CHECK(rig.change({rig.bound, 1}, rig.bound, 1) == -FI_ENOSPC);
  CHECK(statistic("slots") == 1 && statistic("nic_slots") == 2);
  pair.swap(0);
  pair.join();
  CHECK(rig.change({rig.counter(), 1}, rig.bound, 1) == 0);
}

CASE(depth_is_unclamped) {
  set("CXI_MODEL_TLES", "1");
  CHECK(Rig().depth() == static_cast<size_t>(-7));
}

FATAL_CASE(slots_overrun, "trigger entries") {
  set("CXI_MODEL_TLES", "9");
  Rig rig;
  CHECK(rig.change({rig.bound, 1}, rig.bound, 1) == 0);
  rig.change({rig.bound, 1}, rig.bound, 1);
}

FATAL_CASE(threshold_too_wide, "48 bits") {
  Rig rig;
  rig.change({rig.bound, 1ULL << 48}, rig.bound, 1);
}

FATAL_CASE(counter_of_another_domain, "different domains") {
  Rig rig, other;
  rig.change({other.bound, 1}, rig.bound, 1);
}

FATAL_CASE(trigger_closed_while_armed, "work armed on it") {
  Rig rig;
  fid_cntr* counter = rig.counter();
  rig.change({counter, 1}, rig.bound, 1);
  fi_close(&counter->fid);
}

FATAL_CASE(changed_counter_closed_while_armed, "work that changes it") {
  Rig rig;
  fid_cntr* counter = rig.counter();
  rig.change({rig.bound, 1}, counter, 1);
  fi_close(&counter->fid);
}

FATAL_CASE(completion_counter_closed_before_progress, "reclaimed its request") {
  Rig rig;
  uint64_t word;
  fid_cntr* done = rig.counter();
  rig.write({rig.bound, 0, done}, &Rig::kOne, 8, rig.own(rig.expose(&word, 8)));
  eventually([&] { return fi_cntr_read(done) == 1; });
  fi_close(&done->fid);
}
