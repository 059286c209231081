// Every transport, in order of preference. A new one needs its folder and a row here.
#pragma once

#include "transport/ofi/ofi.hpp"
#include "transport/proxy/proxy.hpp"
#include "transport/shm/shm.hpp"

namespace ms {

struct TransportOptions {
  const Mpi& mpi;
  ms_sharing sharing;
  bool uses_gpu_ipc;
  FabricOptions fabric;
};

struct TransportKind {
  enum class Needs : std::uint8_t { kSharedMemory, kNic, kThreads, kNothing };

  const char* name;
  Needs needs;  // all but the first kind are networks, and reach every rank
  // Throws, with the cause and the remedy, if the transport is unavailable.
  std::unique_ptr<Transport> (*make)(const TransportOptions&);
};

inline constexpr TransportKind kTransports[] = {
    {"shm", TransportKind::Needs::kSharedMemory,
     [](auto& options) { return make_shm_transport(options.uses_gpu_ipc); }},
    {"ofi", TransportKind::Needs::kNic,
     [](auto& options) { return make_ofi_transport(options.fabric); }},
    {"proxy", TransportKind::Needs::kThreads,
     [](auto& options) { return make_proxy_transport(options.mpi, options.sharing); }},
};

}  // namespace ms
