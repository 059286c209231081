// The GPU kernel's own flag functions, compiled for the host, across every edge of a count.
#include "check.hpp"

#define __device__
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5
#define __hip_atomic_load(word, order, scope) __atomic_load_n(word, order)
#define __hip_atomic_store(word, value, order, scope) __atomic_store_n(word, value, order)
#define __hip_atomic_fetch_add(word, value, order, scope) __atomic_fetch_add(word, value, order)

namespace ms_device {

inline constexpr struct {
  unsigned x = 1;
} threadIdx, blockDim;

inline void __threadfence_system() {}

}  // namespace ms_device

#include "stream/gpu/flags.cuh"

CASE(a_gate_opens_at_its_count_and_not_before) {
  using namespace ms_device;
  for (const u64 edge : {1ULL << 31, 1ULL << 32, 1ULL << 63, 0ULL}) {
    for (const i64 lag : {-1, 0, 1, 8}) {  // as the transports use them
      for (int raised = -12; raised <= 12; ++raised) {
        u64 word = 0;
        const Flag flag{.word = &word, .lag = lag};
        raise_flag(flag, 0, edge + raised);
        for (int wanted = -12; wanted <= 12; ++wanted) {
          CHECK(is_open(flag, 0, edge + wanted) == (raised + lag >= wanted));
        }
      }
    }
  }
}

CASE(a_packet_arrives_at_its_step_and_not_before) {
  using namespace ms_device;
  for (const u64 edge : {1ULL << 31, 1ULL << 32, 1ULL << 63, 0ULL}) {
    u64 slots[2 * kPacketRun]{};
    const Flag flag{.word = slots, .kind = Flag::kInPacket};
    raise_flag(flag, 0, edge - 12);
    raise_flag(flag, 0, edge - 11);
    for (u64 step = edge - 10; step != edge + 10; ++step) {
      CHECK(!is_open(flag, 0, step));
      store_relaxed(packet_for(slots, step), make_packet(~0U, step));
      CHECK(is_open(flag, 0, step) && !is_open(flag, 0, step + 1));
    }
  }
}
