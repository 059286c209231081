// ThreadSanitizer's calls, which are null unless the program was built with it.
#pragma once

extern "C" {
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}

namespace gpu_double {

inline constexpr unsigned kSwitchWithoutOrder = 1;

inline bool is_sanitized() { return __tsan_acquire != nullptr; }

}  // namespace gpu_double
