#include "support.hpp"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace gpu_double {

Statistics statistics;
std::atomic<int> device_error;

const char* describe(int status) {
  switch (status) {
    case kSuccess:
      return "no error";
    case kInvalidValue:
      return "invalid argument";
    case kOutOfMemory:
      return "out of memory";
    case kNotInitialized:
      return "initialization error";
    case kNoDevice:
      return "no device is detected";
    case kInvalidDevice:
      return "invalid device ordinal";
    case kInvalidImage:
      return "device kernel image is invalid";
    case kInvalidContext:
      return "invalid device context";
    case kAlreadyMapped:
      return "resource already mapped";
    case kNoBinaryForGpu:
      return "no kernel image is available for execution on the device";
    case kNoPeerAccess:
      return "peer access is not supported between these two devices";
    case kInvalidHandle:
      return "invalid resource handle";
    case kIllegalState:
      return "the operation cannot be performed in the present state";
    case kNotFound:
      return "named symbol not found";
    case kNotReady:
      return "device not ready";
    case kIllegalAddress:
      return "an illegal memory access was encountered";
    case kAlreadyRegistered:
      return "part or all of the requested memory range is already mapped";
    case kNotRegistered:
      return "pointer does not correspond to a registered memory region";
    case kLaunchFailed:
      return "unspecified launch failure";
    case kNotPermitted:
      return "operation not permitted";
    case kCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case kCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    case kCaptureUnmatched:
      return "capture was not ended in the same stream as it began";
    case kCaptureUnjoined:
      return "capturing stream has unjoined work";
    case kCaptureIsolation:
      return "dependency created on uncaptured work in another stream";
    case kCaptureImplicit:
      return "the legacy stream would depend on a capturing blocking stream";
    case kCapturedEvent:
      return "not permitted on an event last recorded in a capturing stream";
    case kCaptureWrongThread:
      return "a capture that is not relaxed was ended by another thread";
    default:
      return "unknown error";
  }
}

std::string text_setting(const char* name, const char* fallback) {
  const char* text = std::getenv(name);
  return text && *text ? text : fallback;
}

long setting(const char* name, long fallback) {
  const char* text = std::getenv(name);
  if (!text || !*text) return fallback;
  char* end;
  long value = std::strtol(text, &end, 10);
  if (*end || value < 0) violation("%s must be a whole number", name);
  return value;
}

void violation(const char* format, ...) {
  char rule[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(rule, sizeof rule, format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "gpu double: %s\n", rule);
  std::abort();
}

}  // namespace gpu_double
