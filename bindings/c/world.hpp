#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "errors.hpp"
#include "nic_sharers.hpp"
#include "settings.hpp"

namespace ms::c {

// The one private communicator, and the core's matcher and transports on it. MPI_Init does what
// takes every rank. All the rest is left to the first match, so a program that makes none pays
// for no thread and no network.
class World {
 public:
  // Collective, as are `close` and nothing else.
  static void open();
  static void close();

  // Tells the ranks that wait for a match with this one that it is ending.
  static void leave();

  // These throw if MPI was started without us, or with bad settings.
  static World& get();
  ms_comm* core();

  [[nodiscard]] bool shares_node(int rank) const;

  // Reads the match records that have arrived, which also lets MPI make progress.
  static void poll();

 private:
  World();

  [[nodiscard]] bool is_traced() const { return !bad_settings_ && !settings_.trace.empty(); }
  void agree_on_settings();
  void survey_node();
  void create_core(const std::vector<int>& shm_peers, bool uses_proxy);
  void connect();
  [[nodiscard]] std::vector<int> shm_peers(std::string& why_no_more) const;
  void add_fabric();
  void announce_nic(std::string_view nic);
  void recount_sharers();
  [[nodiscard]] ms_fabric_options fabric_options() const;

  static inline std::atomic<World*> instance{nullptr};

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  bool is_thread_multiple_ = false;
  Settings settings_;
  std::optional<Error> bad_settings_;

  std::vector<int> node_ranks_;
  std::vector<ms_memory_name> node_names_;  // of their shared memory
  int local_rank_ = 0;
  std::string shm_obstacle_;

  std::string nic_;
  std::optional<NicSharers> sharers_;
  bool knows_sharers_ = true;  // or has no need to

  std::mutex mutex_;
  std::atomic<ms_comm*> core_{nullptr};
};

}  // namespace ms::c
