// Discovery, domains and memory regions.
#include <cstring>
#include <string>
#include <thread>

#include "rig.hpp"

CASE(nics_are_listed_and_filtered) {
  set("CXI_MODEL_PCI", "0000:21:00.0,0001:c1:02.3");
  fi_info* found;
  CHECK(find_nics(default_hints(), &found) == 0 && found->next && !found->next->next);
  fi_info* copy = fi_dupinfo(found->next);
  fi_freeinfo(found);
  auto pci = copy->nic->bus_attr->attr.pci;
  CHECK(pci.domain_id == 1 && pci.bus_id == 0xc1 && pci.device_id == 2 && pci.function_id == 3);
  CHECK(std::strstr(fi_tostr(copy, FI_TYPE_INFO), "cxi1"));
  fi_freeinfo(copy);
  set("FI_CXI_DEVICE_NAME", "cxi1");
  Rig rig;
  CHECK(!rig.info->next && statistic("nic") == 1);
}

CASE(unsuitable_hints_find_nothing) {
  for (auto spoil : std::initializer_list<void (*)(fi_info&)>{
           [](fi_info& hints) { hints.caps |= FI_TAGGED; },
           [](fi_info& hints) { hints.fabric_attr->prov_name = nullptr; },
           [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_PROV_KEY; },
           [](fi_info& hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; },
           [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_RAW; },
           [](fi_info& hints) { hints.tx_attr->size = 16385; }}) {
    fi_info *hints = default_hints(), *found;
    spoil(*hints);
    CHECK(find_nics(hints, &found) == -FI_ENODATA);
  }
}

CASE(traffic_class_is_not_taken_from_hints) {
  fi_info *hints = default_hints(), *found;
  hints->domain_attr->tclass = hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
  CHECK(find_nics(hints, &found) == 0 && found->domain_attr->tclass == FI_TC_UNSPEC);
  Rig rig([](fi_info& info) { info.domain_attr->tclass = FI_TC_LOW_LATENCY; });
  CHECK(statistic("tclass") == FI_TC_LOW_LATENCY);
}

CASE(traffic_class_must_match_the_domain) {
  Rig rig([](fi_info& info) { info.tx_attr->tclass = FI_TC_LOW_LATENCY; });
  uint64_t word;
  CHECK(rig.atomic({rig.counter(), 1}, rig.own(rig.expose(&word, 8))) == -FI_EINVAL);
}

CASE(vnis_come_from_the_launcher_and_isolate) {
  Rig first;
  set("CXI_MODEL_DEFAULT_VNI", "0");
  set("SLINGSHOT_VNIS", "77,78");
  fid_domain* domain;
  CHECK(fi_domain(first.fabric, first.info, &domain, nullptr) == -FI_ENOSYS);
  set("SLINGSHOT_DEVICES", "cxi0");
  set("SLINGSHOT_SVC_IDS", "5");
  Rig second;
  CHECK(statistic("vni") == 77);
  uint64_t word = 0;
  Target target{second.insert(first.name), fi_mr_key(first.expose(&word, 8))};
  CHECK(second.atomic({second.counter(), 0}, target) == 0);
  CHECK(second.next_error().err == FI_ENOTCONN && word == 0);
}

FATAL_CASE(unlocked_domain_entered_twice, "FI_THREAD_DOMAIN") {
  Rig rig([](fi_info& info) { info.domain_attr->threading = FI_THREAD_DOMAIN; });
  hold(true);
  std::thread blocked([&] { rig.change({rig.bound, 1}, rig.bound, 1); });
  eventually([&] { return fi_cntr_read(rig.bound) > 0; });
}

CASE(regions_follow_the_sequence_and_close_in_order) {
  Rig rig;
  uint64_t word;
  fid_mr* region;
  fid_cntr* counter = rig.counter();
  CHECK(fi_mr_reg(rig.domain, &word, 8, FI_REMOTE_WRITE, 0, 0, 0, &region, nullptr) == 0);
  CHECK(fi_mr_enable(region) == -FI_EINVAL);
  CHECK(fi_mr_bind(region, &rig.endpoint->fid, 0) == 0);
  CHECK(fi_mr_bind(region, &counter->fid, FI_REMOTE_READ) == -FI_EINVAL);
  CHECK(fi_mr_bind(region, &counter->fid, FI_REMOTE_WRITE) == 0);
  CHECK(fi_mr_bind(region, &rig.bound->fid, FI_REMOTE_WRITE) == -FI_EINVAL);
  CHECK(fi_mr_key(region) == FI_KEY_NOTAVAIL);
  CHECK(fi_mr_enable(region) == 0 && fi_mr_key(region) != FI_KEY_NOTAVAIL);
  CHECK(statistic("mrs") == 1 && statistic("mr_bytes") == 8);
  for (fid* busy :
       {&counter->fid, &rig.endpoint->fid, &rig.queue->fid, &rig.av->fid, &rig.domain->fid}) {
    CHECK(fi_close(busy) == -FI_EBUSY);
  }
  for (fid* next : {&region->fid, &counter->fid, &rig.endpoint->fid, &rig.bound->fid,
                    &rig.queue->fid, &rig.av->fid, &rig.domain->fid, &rig.fabric->fid}) {
    CHECK(fi_close(next) == 0);
  }
  CHECK(statistic("domains") == 0 && statistic("counters") == 0 && statistic("mr_bytes") == 0);
}

CASE(device_memory_needs_hmem) {
  Rig without, with([](fi_info& info) { info.caps |= FI_HMEM; });
  uint64_t word;
  iovec memory{&word, 8};
  fi_mr_attr attr{};
  attr.mr_iov = &memory;
  attr.iov_count = 1;
  attr.iface = FI_HMEM_CUDA;
  fid_mr* region;
  CHECK(fi_mr_regattr(without.domain, &attr, 0, &region) == -FI_EFAULT);
  CHECK(fi_mr_regattr(with.domain, &attr, 0, &region) == 0);
}

CASE(client_keys_are_unique_and_32_bits) {
  Rig rig([](fi_info& info) { info.domain_attr->mr_mode &= ~FI_MR_PROV_KEY; });
  uint64_t word;
  auto with_key = [&](uint64_t key) {
    fid_mr* region;
    return fi_mr_reg(rig.domain, &word, 8, FI_REMOTE_WRITE, 0, key, 0, &region, nullptr);
  };
  CHECK(with_key(7) == 0 && with_key(7) == -FI_ENOKEY && with_key(1ULL << 32) == -FI_EKEYREJECTED);
}

CASE(uncached_keys_are_checked) {
  Rig rig;
  bool cache = false;
  CHECK(fi_control(&rig.domain->fid, cxi_model::kSetKeyCache, &cache) == 0);
  uint64_t words[2] = {}, source = 5, result = 9;
  fid_mr* region = rig.expose(words, 8, nullptr, 0, FI_REMOTE_WRITE);
  When now{rig.counter(), 0, nullptr, FI_DELIVERY_COMPLETE};
  CHECK(rig.write(now, &source, 8, rig.own(region, 1)) == 0);
  CHECK(rig.next_error().err == FI_EIO);
  CHECK(rig.fetch_add({now.trigger, 0}, rig.own(region), &result) == 0);
  CHECK(rig.next_error().err == FI_EIO);
  Target closed = rig.own(region);
  CHECK(fi_close(&region->fid) == 0 && rig.write(now, &source, 8, closed) == 0);
  CHECK(rig.next_error().err == FI_EIO && !words[0] && !words[1] && result == 9);
}

FATAL_CASE(cached_key_outlives_its_region, "after its region was closed") {
  Rig rig;
  uint64_t word;
  fid_mr* region = rig.expose(&word, 8);
  Target target = rig.own(region);
  fi_close(&region->fid);
  rig.atomic({rig.counter(), 0}, target);
  rig.next_error();
}

FATAL_CASE(cached_key_has_no_bounds, "beyond its region's bounds") {
  Rig rig;
  uint64_t word;
  rig.atomic({rig.counter(), 0}, rig.own(rig.expose(&word, 8), 8));
  rig.next_error();
}

FATAL_CASE(key_read_too_early, "before its region was enabled") {
  Rig rig;
  rig.atomic({rig.counter(), 1}, {rig.self, FI_KEY_NOTAVAIL});
}

FATAL_CASE(unknown_address, "not in the address vector") {
  Rig rig;
  rig.atomic({rig.counter(), 1}, {rig.self + 1, 0});
}

CASE(the_oldest_release_has_less) {
  set("CXI_MODEL_VERSION", "1.15");
  Rig rig;
  void* table;
  CHECK(fi_open_ops(&rig.domain->fid, "dom_ops_v6", 0, &table, nullptr) == -FI_EINVAL);
  CHECK(fi_open_ops(&rig.domain->fid, "dom_ops_v5", 0, &table, nullptr) == 0);
  CHECK(rig.info->tx_attr->size == 256);
}

CASE(provider_keys_take_portals) {
  Rig rig;
  uint64_t word;
  for (int count = 0; count < 101; ++count) rig.expose(&word, 8, nullptr, FI_RMA_EVENT);
  CHECK(statistic("portals") == 100);
}

CASE(a_full_cache_evicts_what_no_region_holds) {
  set("FI_MR_CACHE_MAX_COUNT", "2");
  Rig rig;
  alignas(4096) static char pages[3][4096];
  auto touch = [&](int page) { fi_close(&rig.expose(pages[page], 8)->fid); };
  rig.expose(pages[0], 8);
  for (int page : {1, 2, 0, 2}) touch(page);
  CHECK(statistic("pins") == 3);
  touch(1);
  CHECK(statistic("pins") == 4);
}
