#include "runtime/nic.hpp"

#include <iterator>

#include "runtime/settings.hpp"

namespace ms {

Nic::Nic(const Mpi& mpi, const Node& node, const ms_comm_options& options, int comm_size)
    : mpi_(mpi),
      // The software provider is for tests, so "auto" never takes it.
      provider_(options.transport == std::string_view("auto") ? "cxi" : settings::read("PROVIDER")),
      traffic_class_(options.sharing.priority == MS_PRIORITY_LOW ? "bulk_data"
                     : options.sharing.priority == MS_PRIORITY_HIGH
                         ? "low_latency"
                         : settings::read("TRAFFIC_CLASS")),
      sysfs_(options.sysfs),
      listed_(settings::read("NIC")),
      // With the launcher's number, a rank keeps its NIC in every communicator.
      local_rank_(settings::launcher_rank_on_node().value_or(node.own_index)),
      is_one_host_(std::ssize(node.members) == comm_size) {
  for (const Node::Member& member : node.members) others_.push_back({member.rank});
  if (comm_size < options.world_size) {
    unseen_ = std::max(0, settings::launcher_ranks_on_node() - static_cast<int>(others_.size()));
  }
  others_.erase(others_.begin() + node.own_index);
}

void Nic::choose() {
  if (is_announced_) return;
  std::ranges::replace(listed_, ',', ' ');
  std::istringstream list(listed_);
  const std::vector<std::string> names{std::istream_iterator<std::string>(list), {}};
  try {
    ms_place place{};
    FabricOptions wishes = options();
    if (ms_gpu_current(&place, &wishes.gpu_pci_address) != MS_OK) wishes.gpu_pci_address = "";
    name_ = names.empty() ? choose_nic(wishes) : names[local_rank_ % names.size()];
  } catch (const Error& error) {
    failure_ = error;
  }
  announce();
}

void Nic::announce() {
  if (std::exchange(is_announced_, true)) return;
  name_.copy(own_.data(), own_.size());
  for (Other& other : others_) {
    other.receive =
        mpi_.receive(std::as_writable_bytes(std::span(other.name)), other.rank, Mpi::kNicTag);
    other.send = mpi_.send(std::as_bytes(std::span(own_)), other.rank, Mpi::kNicTag);
  }
}

bool Nic::test() {
  bool is_done = true;
  for (Other& other : others_) {
    if (other.receive && mpi_.test(*other.receive)) {
      other.receive.reset();
      other.is_heard = true;
    }
    if (other.send && mpi_.test(*other.send)) other.send.reset();
    is_done &= other.is_heard && !other.send;
  }
  return is_done;
}

FabricOptions Nic::options() const {
  if (failure_) throw Error(*failure_);
  const auto shares = [&](const Other& other) { return !other.is_heard || other.name == own_; };
  return {.provider = provider_.c_str(),
          .traffic_class = traffic_class_.c_str(),
          .sysfs = sysfs_.c_str(),
          .local_rank = local_rank_,
          .is_one_host = is_one_host_,
          .nic = name_.c_str(),
          .ranks_on_nic = 1 + unseen_ + static_cast<int>(std::ranges::count_if(others_, shares))};
}

}  // namespace ms
