// Whole protocols, sound and unsound.
#include <signal.h>
#include <sys/wait.h>

#include <algorithm>
#include <vector>

#include "rig.hpp"

namespace {

// Whether the data is there when a flag chained on the write's completion counter shows.
bool data_precedes_flag(uint64_t flags, uint64_t order) {
  set("CXI_MODEL_LANDING_US", "60000000");
  Rig rig([&](fi_info& info) { info.tx_attr->msg_order = order; });
  uint64_t data = 0, flag = 0;
  fid_cntr* counter = rig.counter();
  fid_mr* region = rig.expose(&data, 8);
  CHECK(rig.write({counter, 0, counter, flags}, &Rig::kOne, 8, rig.own(region)) == 0);
  CHECK(rig.atomic({counter, 1}, rig.own(rig.expose(&flag, 8))) == 0);
  eventually([&] { return load(flag) == 1; });
  bool arrived = load(data) == 1;
  CHECK(fi_close(&region->fid) == 0 && data == 1);
  return arrived;
}

// One message each way. A send's counter moves three times a step: doorbell, clear-to-send and
// the write's completion. The receiver's flag starts at 1, so that the fetch returns the step.
class Channel {
 public:
  Channel(Rig& rig, Pair& pair, fi_addr_t peer, size_t words)
      : rig_(rig), out_(words), in_(words), send_(rig.counter()), receive_(rig.counter()) {
    auto share = [&](fid_mr* region) { return Target{peer, pair.swap(fi_mr_key(region))}; };
    data_ = share(rig.expose(in_.data(), words * 8));
    flag_ = share(rig.expose(&received_, 8));
    clear_ = share(rig.expose(&clears_, 8, send_));
    send_bell_ = doorbell(send_);
    receive_bell_ = doorbell(receive_);
  }

  void arm(uint64_t step) {
    When write{send_, 3 * step - 1, send_, FI_DELIVERY_COMPLETE};
    CHECK(rig_.write(write, out_.data(), out_.size() * 8, data_) == 0);
    CHECK(rig_.fetch_add({send_, 3 * step}, flag_, &sent_) == 0);
    CHECK(rig_.atomic({receive_, step}, clear_) == 0);
  }

  void start(uint64_t step) {
    std::ranges::fill(out_, step);
    *receive_bell_ = 1;
    *send_bell_ = 1;
  }

  void finish(uint64_t step) {
    eventually([&] { return load(sent_) == step && load(received_) == step + 1; });
    CHECK(std::ranges::all_of(in_, [&](uint64_t word) { return word == step; }));
  }

 private:
  Rig& rig_;
  std::vector<uint64_t> out_, in_;
  fid_cntr *send_, *receive_;
  volatile uint64_t *send_bell_, *receive_bell_;
  uint64_t sent_ = 0, received_ = 1, clears_ = 0;
  Target data_, flag_, clear_;
};

// Arms ten steps at a time and runs them with the host held.
void exchange(int messages, size_t words, uint64_t steps) {
  Pair pair;
  Rig rig;
  fi_addr_t peer = rig.insert(pair.swap(rig.name));
  std::vector<Channel> channels;
  channels.reserve(messages);
  for (int i = 0; i < messages; ++i) channels.emplace_back(rig, pair, peer, words);
  for (uint64_t first = 1; first <= steps; first += 10) {
    rig.progress();
    for (uint64_t step = first; step < first + 10; ++step) {
      for (auto& channel : channels) channel.arm(step);
    }
    hold(true);
    for (uint64_t step = first; step < first + 10; ++step) {
      for (auto& channel : channels) channel.start(step);
      for (auto& channel : channels) channel.finish(step);
    }
    hold(false);
  }
  CHECK(statistic("errors") == 0 && statistic("slots_peak") == 30 * messages);
  pair.join();
}

}  // namespace

CASE(default_completion_leaves_stale_data) { CHECK(!data_precedes_flag(0, 0)); }

CASE(delivery_complete_puts_data_first) { CHECK(data_precedes_flag(FI_DELIVERY_COMPLETE, 0)); }

CASE(write_ordering_puts_data_first_unless_relaxed) {
  CHECK(data_precedes_flag(0, FI_ORDER_WAW));
  set("FI_CXI_MR_TARGET_ORDERING", "relaxed");
  CHECK(!data_precedes_flag(0, FI_ORDER_WAW));
}

CASE(halo_exchange) {
  const char* steps = std::getenv("STEPS");
  exchange(26, 8, steps ? std::atoi(steps) : 500);
}

CASE(large_exchange) { exchange(2, 1 << 19, 10); }

CASE(a_dead_peer_gives_errors) {
  Pair pair;
  Rig rig;
  uint64_t word = 0;
  Target target{rig.insert(pair.swap(rig.name)), pair.swap(fi_mr_key(rig.expose(&word, 8)))};
  if (pair.is_child) raise(SIGSTOP);
  CHECK(waitpid(pair.child, nullptr, WUNTRACED) == pair.child);
  CHECK(rig.atomic({rig.bound, 0}, target) == 0);
  settle();
  kill(pair.child, SIGKILL);
  CHECK(rig.next_error().err == FI_EHOSTUNREACH);
  CHECK(rig.atomic({rig.bound, 0}, target) == 0);
  CHECK(rig.next_error().err == FI_EHOSTUNREACH);
}

CASE(a_closed_endpoint_gives_errors) {
  Rig rig, other;
  CHECK(fi_close(&other.endpoint->fid) == 0);
  CHECK(rig.atomic({rig.bound, 0}, {rig.insert(other.name), 0}) == 0);
  CHECK(rig.next_error().err == FI_EHOSTUNREACH);
}
