#pragma once

namespace ms {

// A base for classes whose objects may be neither copied nor moved.
struct NonCopyable {
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
};

// Returns the process's only T. It is never destroyed, since other threads and exit handlers may
// use it after static destructors have run.
template <class T>
T& immortal() {
  static auto* const object = new T;
  return *object;
}

}  // namespace ms
