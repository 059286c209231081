// Finds a provider's NICs, and the one nearest to this rank.
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "transport/ofi/endpoint.hpp"

namespace ms::ofi {
namespace {

namespace fs = std::filesystem;

// This is the oldest interface with all that we use, and Slingshot systems first shipped with it.
constexpr std::uint32_t kApiVersion = FI_VERSION(1, 15);

Owned<fi_info> list_nics(const Provider& provider) {
  const Library& library = Library::get();
  const Owned<fi_info> hints(library.dupinfo(nullptr));
  if (!hints) throw std::bad_alloc();
  hints->fabric_attr->prov_name = strdup(std::string(provider.name).c_str());
  hints->ep_attr->type = FI_EP_RDM;
  hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_READ | FI_WRITE | FI_REMOTE_READ |
                FI_REMOTE_WRITE | provider.extra_capabilities;
  hints->tx_attr->size = provider.transmit_size;
  // FI_MR_PROV_KEY is left out, so that we choose the keys.
  hints->domain_attr->mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;

  fi_info* nics = nullptr;
  if (library.getinfo(kApiVersion, nullptr, nullptr, 0, hints.get(), &nics) == 0) {
    return Owned<fi_info>(nics);
  }
  const char* filter = std::getenv("FI_PROVIDER");
  const bool is_filtered =
      filter != nullptr && std::string_view(filter).find(provider.name) == std::string_view::npos;
  throw Error(MS_ERR_TRANSPORT, "libfabric ", libfabric_version(), " offers no ", provider.name,
              " provider: ",
              is_filtered ? text("FI_PROVIDER=", filter, " leaves it out, so add it there")
                          : std::string(provider.if_missing));
}

std::string pci_address(const fi_info& nic) {
  if (nic.nic == nullptr || nic.nic->bus_attr == nullptr) return {};
  if (nic.nic->bus_attr->bus_type != FI_BUS_PCI) return {};
  const fi_pci_attr& pci = nic.nic->bus_attr->attr.pci;
  std::array<char, 32> address{};
  std::snprintf(address.data(), address.size(), "%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id,
                pci.device_id, pci.function_id);
  return address.data();
}

// Returns a device's sysfs folder, whose path lists the PCI bridges above it, or an empty path.
fs::path device_path(const char* sysfs, std::string_view address) {
  std::error_code ignored;
  return address.empty() ? fs::path()
                         : fs::canonical(fs::path(sysfs) / "bus/pci/devices" / address, ignored);
}

std::string first_line(const fs::path& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

// Counts the cores that this thread may use in a list such as "0-7,64-71".
long own_cores_in(const std::string& list) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  long count = 0;
  std::istringstream ranges(list);
  for (int first = 0; ranges >> first; ranges.ignore()) {
    int last = first;
    if (ranges.peek() == '-') ranges.ignore() >> last;
    for (int core = std::max(first, 0); core <= std::min(last, CPU_SETSIZE - 1); ++core) {
      count += CPU_ISSET(core, &allowed) ? 1 : 0;
    }
  }
  return count;
}

// Scores a NIC by the bridges it shares with the GPU, then the GPU's NUMA node, then our cores.
std::array<long, 3> nearness(const fi_info& nic, const FabricOptions& options) {
  const std::string_view name = nic.domain_attr->name;
  const fs::path path = device_path(options.sysfs, pci_address(nic));
  // Among interfaces with no card, prefer loopback if the job has one host, and avoid it if not.
  if (path.empty()) return {0, 0, (name == "lo") == options.is_one_host ? 1 : 0};

  std::array<long, 3> score{0, 0, own_cores_in(first_line(path / "local_cpulist"))};
  const fs::path gpu = device_path(options.sysfs, options.gpu_pci_address);
  if (!gpu.empty()) {
    const auto parting = std::mismatch(path.begin(), path.end(), gpu.begin(), gpu.end()).first;
    score[0] = std::distance(path.begin(), parting);
    score[1] = first_line(path / "numa_node") == first_line(gpu / "numa_node") ? 1 : 0;
  }
  return score;
}

std::vector<const fi_info*> one_for_each_nic(const fi_info* list) {
  std::vector<const fi_info*> nics;
  for (const fi_info* info = list; info != nullptr; info = info->next) {
    const auto is_same = [&](const fi_info* nic) {
      return std::strcmp(nic->domain_attr->name, info->domain_attr->name) == 0;
    };
    if (std::none_of(nics.begin(), nics.end(), is_same)) nics.push_back(info);
  }
  return nics;
}

}  // namespace

Owned<fi_info> describe_nic(const Provider& provider, std::string_view name) {
  const Owned<fi_info> list = list_nics(provider);
  std::string names;
  for (const fi_info* nic : one_for_each_nic(list.get())) {
    if (name == nic->domain_attr->name) return Owned<fi_info>(Library::get().dupinfo(nic));
    names += text(names.empty() ? "" : ", ", nic->domain_attr->name);
  }
  throw Error(MS_ERR_NO_SUCH_NIC, "the ", provider.name, " provider has no NIC '", name,
              "'; set MPISTREAM_NIC to one of ", names);
}

}  // namespace ms::ofi

std::string ms::choose_nic(const FabricOptions& options) {
  const auto list = ofi::list_nics(ofi::Provider::named(options.provider));
  std::vector<const fi_info*> nearest;
  std::array<long, 3> best{-1};
  for (const fi_info* nic : ofi::one_for_each_nic(list.get())) {
    const auto score = ofi::nearness(*nic, options);
    if (score > best) nearest.clear();
    if (score >= best) nearest.push_back(nic);
    best = std::max(best, score);
  }
  // Ranks that are equally near to several NICs take them in turn, so that all are used.
  const bool is_software = ofi::Provider::named(options.provider).is_software;
  return nearest.at(is_software ? 0 : options.local_rank % nearest.size())->domain_attr->name;
}
