// The devices, and each thread's current one.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "engine.hpp"

namespace gpu_double {

static thread_local int current = -1;
static std::atomic<bool> has_initialized, contexts_created[kMostDevices];

int current_device() { return current; }
bool has_context(int device) { return contexts_created[device]; }
void create_context(int device) { contexts_created[device] = true; }

void make_current(int device) {
  if (device >= 0) create_context(device);
  current = device;
}

int device_count() {
  static const int count = std::min<long>(setting("GPU_DOUBLE_DEVICES", 2), kMostDevices);
  return count;
}

int initialize() {
  has_initialized = device_count() > 0;
  return has_initialized ? kSuccess : kNoDevice;
}

bool is_initialized() { return has_initialized; }
int warp_size() { return kIsHip ? 64 : 32; }
bool is_device(int device) { return device >= 0 && device < device_count(); }

int count_devices(int* count) {
  *count = device_count();
  return *count ? kSuccess : kNoDevice;
}

std::string architecture() {
  std::string prefix = kIsHip ? "gfx" : "sm_";
  std::string name = text_setting("GPU_DOUBLE_ARCHITECTURE", kIsHip ? "90a:sramecc+:xnack-" : "90");
  if (name.starts_with(prefix)) return name;
  if (!std::isdigit(name[0])) violation("%s is the other vendor's architecture", name.c_str());
  return prefix + name;
}

// The last digit of sm_90 is the minor version. gfx90a has a stepping after that.
Version compute_capability() {
  std::string name = architecture();
  std::string digits = name.substr(3, name.find(':') - 3);
  if (kIsHip) digits.pop_back();
  int number = std::atoi(digits.c_str());
  return {number / 10, number % 10};
}

int cuda_device_attribute(int* value, int attribute, int device) {
  constexpr int kProcessorCount = 16, kComputeMajor = 75, kComputeMinor = 76,
                kNicWriteOrdering = 118;
  if (!is_device(device)) return kInvalidDevice;
  switch (attribute) {
    case kProcessorCount:
      return answer(value, kProcessors);
    case kNicWriteOrdering:
      return answer(value, compute_capability().major >= 9 ? 100 : 0);
    case kComputeMajor:
      return answer(value, compute_capability().major);
    case kComputeMinor:
      return answer(value, compute_capability().minor);
    default:
      violation("device attribute %d is not modelled", attribute);
  }
}

int pci_bus(int device) { return 0x1A + 0x10 * device % 0xE0 + device / 14; }

int pci_address(char* text, int room, int device) {
  if (!is_device(device)) return kInvalidDevice;
  std::snprintf(text, room, "0000:%02X:00.0", pci_bus(device));
  return kSuccess;
}

int can_access_peer(int* can, int device, int peer) {
  if (!is_device(device) || !is_device(peer)) return kInvalidDevice;
  *can = device != peer && setting("GPU_DOUBLE_PEER_ACCESS", 1);
  return kSuccess;
}

}  // namespace gpu_double
