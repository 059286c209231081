// Queueing, firing, failing and cancelling work.
#include <atomic>
#include <thread>

#include "rig.hpp"

namespace {

// A rig that can write to a word of its own.
struct Loop : Rig {
  using Rig::Rig;
  uint64_t word = 0;
  Target target = own(expose(&word, 8));
  fid_cntr* trigger = counter();
};

}  // namespace

CASE(work_fires_in_threshold_order) {
  Loop rig;
  fid_cntr* subject = rig.counter();
  CHECK(rig.change({rig.trigger, 3}, subject, 5) == 0);
  CHECK(rig.change({rig.trigger, 2}, subject, 20, true) == 0);
  CHECK(rig.change({rig.trigger, 2}, subject, 100) == 0);
  fi_cntr_add(rig.trigger, 1);
  settle();
  CHECK(fi_cntr_read(subject) == 0);
  fi_cntr_adderr(rig.trigger, 2);
  eventually([&] { return fi_cntr_read(subject) == 125; });
}

CASE(bad_work_is_refused) {
  set("CXI_MODEL_MAX_WRITE", "4");
  Loop rig;
  for (uint64_t flag : {FI_FENCE, FI_INJECT, FI_INJECT_COMPLETE}) {
    CHECK(rig.write({rig.trigger, 1, nullptr, flag}, "abc", 4, rig.target) == -FI_EINVAL);
  }
  CHECK(rig.info->ep_attr->max_msg_size == 4);
  CHECK(rig.write({rig.trigger, 1}, "abcd", 5, rig.target) == -FI_EMSGSIZE);
  CHECK(rig.write({nullptr, 1}, "abc", 4, rig.target) == -FI_EINVAL);
  CHECK(rig.change({rig.trigger, 1, rig.bound}, rig.bound, 1) == -FI_EINVAL);
  fi_deferred_work work{};
  CHECK(fi_control(&rig.domain->fid, FI_CANCEL_WORK, &work) == -FI_EINVAL);
  CHECK(statistic("slots_peak") == 0);
}

CASE(delivery_complete_fetch_is_refused) {
  Loop rig;
  uint64_t result;
  When when{rig.trigger, 1, nullptr, FI_DELIVERY_COMPLETE};
  CHECK(rig.fetch_add(when, rig.target, &result) == -FI_EAGAIN);
  Target counted = rig.own(rig.expose(&rig.word, 8, rig.counter()));
  CHECK(rig.fetch_add(when, counted, &result) == -FI_EINVAL);
}

FATAL_CASE(atomic_without_a_write_counter, "missing FI_WRITE counter") {
  Loop rig({}, false);
  CHECK(rig.atomic({rig.trigger, 1}, rig.target) == 0);
  rig.atomic({rig.trigger, 1, rig.trigger}, rig.target);
}

FATAL_CASE(fetch_without_a_read_counter, "missing FI_READ counter") {
  Loop rig({}, false);
  rig.fetch_add({rig.trigger, 1, rig.trigger}, rig.target, &rig.word);
}

CASE(requests_wait_for_the_host) {
  set("CXI_MODEL_TX_SIZE", "2");
  Loop rig;
  fid_cntr* done = rig.counter();
  auto write = [&](size_t size) { return rig.write({rig.trigger, 0, done}, "", size, rig.target); };
  CHECK(write(1) == 0 && write(1) == 0);
  eventually([&] { return fi_cntr_read(done) == 2; });
  CHECK(statistic("slots") == 0 && write(1) == -FI_EAGAIN && write(0) == 0);
  rig.progress();
  CHECK(write(1) == 0);
}

CASE(operands_are_read_at_firing) {
  Loop rig;
  uint64_t operand = 1;
  CHECK(rig.write({rig.trigger, 1, nullptr, FI_DELIVERY_COMPLETE}, &operand, 8, rig.target) == 0);
  CHECK(rig.atomic({rig.trigger, 1}, rig.target, FI_SUM, &operand) == 0);
  CHECK(rig.atomic({rig.trigger, 2}, rig.target, FI_ATOMIC_WRITE, &operand) == 0);
  operand = 21;
  fi_cntr_add(rig.trigger, 1);
  eventually([&] { return load(rig.word) == 42; });
  fi_cntr_add(rig.trigger, 1);
  eventually([&] { return load(rig.word) == 21; });
}

CASE(plain_operations_complete) {
  Loop rig;
  int context;
  fi_cq_entry entry;
  CHECK(fi_write(rig.endpoint, &Rig::kOne, 8, nullptr, rig.self, 0, rig.target.key, &context) == 0);
  eventually([&] { return fi_cq_read(rig.queue, &entry, 1) == 1 && entry.op_context == &context; });
  eventually([&] { return load(rig.word) == 1; });
  CHECK(fi_atomic(rig.endpoint, &Rig::kOne, 1, nullptr, rig.self, 0, rig.target.key, FI_UINT64,
                  FI_SUM, nullptr) == 0);
  eventually([&] { return fi_cntr_read(rig.bound) == 2 && load(rig.word) == 2; });
}

CASE(a_failed_write_releases_its_flag) {
  Loop rig;
  uint64_t data = 0;
  fail("write", 1);
  CHECK(rig.atomic({rig.trigger, 1}, rig.target) == 0);
  When when{rig.trigger, 0, rig.trigger, FI_DELIVERY_COMPLETE};
  CHECK(rig.write(when, &Rig::kOne, 8, rig.own(rig.expose(&data, 8))) == 0);
  eventually([&] { return load(rig.word) == 1; });
  CHECK(data == 0 && fi_cntr_readerr(rig.trigger) == 1);
  CHECK(rig.next_error().op_context == &Rig::kOne);
}

CASE(a_failed_atomic_reports_the_endpoints_context) {
  Loop rig;
  fail("any", 2);
  CHECK(rig.atomic({rig.trigger, 0}, rig.target) == 0);
  CHECK(rig.atomic({rig.trigger, 0}, rig.target) == 0);
  CHECK(rig.next_error().op_context == rig.endpoint->fid.context);
  eventually([&] { return load(rig.word) == 1; });
}

CASE(holding_stops_the_host_but_not_the_nic) {
  Loop rig;
  CHECK(rig.atomic({rig.trigger, 1}, rig.target) == 0);
  hold(true);
  std::jthread host([&] { CHECK(rig.atomic({rig.trigger, 1}, rig.target) == 0); });
  *doorbell(rig.trigger) = 1;
  eventually([&] { return load(rig.word) == 1; });
  settle();
  rig.progress();
  CHECK(statistic("requests") == 1 && statistic("queued_atomics") == 1);
  hold(false);
  eventually([&] { return load(rig.word) == 2; });
}

CASE(flush_cancels_the_whole_domain) {
  set("CXI_MODEL_FLUSH_MS", "0");
  Loop rig;
  fid_cntr* other = rig.counter();
  CHECK(rig.write({rig.trigger, 1, other}, "a", 1, rig.target) == 0);
  CHECK(rig.atomic({other, 1}, rig.target) == 0);
  CHECK(fi_control(&rig.domain->fid, FI_FLUSH_WORK, rig.trigger) == 0);
  fi_cntr_add(other, 1);
  settle();
  CHECK(rig.word == 0 && statistic("nic_slots") == 0 && statistic("requests") == 0);
  CHECK(fi_close(&other->fid) == 0 && fi_close(&rig.trigger->fid) == 0);
}

FATAL_CASE(endpoint_closed_while_armed, "endpoint closed") {
  Rig rig;
  rig.atomic({rig.counter(), 1}, {rig.self, 0});
  fi_close(&rig.endpoint->fid);
}
