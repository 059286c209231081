#include "gpu/compiler.hpp"

#include <filesystem>
#include <mutex>

#include "gpu/code_cache.hpp"
#include "gpu/libraries.hpp"

namespace ms::gpu {
namespace {

std::mutex paths_mutex;
std::vector<std::string> extra_paths;

struct Compiler {
  Compiler(void* library, bool is_cuda) {
#define MS_FIND(name, cuda, hip, parameters) find(library, name, is_cuda ? #cuda : #hip);
    MS_RTC_CALLS(MS_FIND)
  }
  MS_RTC_CALLS(MS_DECLARE_SHARED)
};

std::vector<std::string> candidates(ms_vendor vendor) {
  std::vector<std::string> names{"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"};
  if (vendor == MS_HIP) {
    names = driver_names(vendor);  // The driver library held the compiler until ROCm 6.
    names.insert(names.begin(), {"libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"});
  }
  const std::scoped_lock lock(paths_mutex);
  names.insert(names.end(), extra_paths.begin(), extra_paths.end());
  return names;
}

// A fused multiply-add would make a complex product depend on the order of its operands.
std::vector<std::string> options(const Api& api, int device) {
  // hipRTC compiles for the current GPU, so it needs no architecture.
  if (!api.is_cuda()) return {"-std=c++17", "-O3", "-ffp-contract=off"};
  // Without the default execution space, NVRTC takes a generic lambda for host code.
  return {"--std=c++17", "--fmad=false", "--device-as-default-execution-space",
          "--gpu-architecture=" + api.architecture(device)};
}

// A compiler's version leaves out its patch level, which its file's name or size shows.
std::string identify(const Compiler& compiler, const Api& api) {
  int major = 0;
  int minor = 0;
  compiler.version(&major, &minor);
  if (!api.is_cuda()) api.hipRuntimeGetVersion(&minor);  // hipRTC always reports version 9.0.
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(compiler.version), &library);
  std::error_code ignored;
  const auto file = std::filesystem::canonical(library.dli_fname, ignored);
  return text(major, '.', minor, ' ', file.filename(), ' ',
              std::filesystem::file_size(file, ignored));
}

// The key holds everything that the compiled code depends on.
std::string cache_key(const Compiler& compiler, std::span<const Source> sources, const Api& api,
                      int device) {
  std::string key = text(identify(compiler, api), '\n', api.architecture(device), '\n');
  for (const std::string& option : options(api, device)) key += option + '\n';
  for (const Source& source : sources) key += text(source.name, '\n', source.text);
  return key;
}

std::string compile(const Compiler& compiler, std::span<const Source> sources,
                    const std::vector<std::string>& options) {
  std::vector<const char*> names;
  std::vector<const char*> headers;
  for (const Source& header : sources.subspan(1)) {
    names.push_back(header.name);
    headers.push_back(header.text);
  }
  std::vector<const char*> flags;
  flags.reserve(options.size());
  for (const std::string& option : options) flags.push_back(option.c_str());

  Handle program = nullptr;
  if (compiler.create(&program, sources[0].text, sources[0].name, static_cast<int>(names.size()),
                      headers.data(), names.data()) != 0) {
    throw Error(MS_ERR_TRANSPORT, "it refused the source");
  }
  const bool has_compiled =
      compiler.compile(program, static_cast<int>(flags.size()), flags.data()) == 0;
  std::size_t size = 0;
  (has_compiled ? compiler.code_size : compiler.log_size)(program, &size);
  std::string output(size + 1, '\0');
  (has_compiled ? compiler.code : compiler.log)(program, output.data());
  compiler.destroy(&program);
  if (!has_compiled) throw Error(MS_ERR_TRANSPORT, output.c_str());
  return output;
}

}  // namespace

void add_compiler(std::string path) {
  const std::scoped_lock lock(paths_mutex);
  extra_paths.push_back(std::move(path));
}

Handle compile_and_load(Place place, std::span<const Source> sources) {
  const On api(place);
  std::string failures;
  // Try every compiler, since one may be too old for the GPU and another too new for the driver.
  for (const std::string& name : candidates(place.vendor)) {
    void* library = dlopen(name.c_str(), RTLD_NOW);
    if (library == nullptr) continue;
    try {
      const Compiler compiler(library, api->is_cuda());
      const CachedCode cached(cache_key(compiler, sources, *api, place.device));
      Handle module = nullptr;
      if (const auto code = cached.read();
          code && api->tolerate(api->module_load(&module, code->data()))) {
        return module;
      }
      const std::string code = compile(compiler, sources, options(*api, place.device));
      api->require(api->module_load(&module, code.data()), "loading its output");
      cached.write(code);
      return module;
    } catch (const Error& error) {
      failures += text("; ", name, ": ", error.what());
    }
  }
  throw Error(MS_ERR_TRANSPORT, "mpistream needs ",
              api->is_cuda() ? "NVRTC (pip install nvidia-cuda-nvrtc, or load the CUDA toolkit)"
                             : "hipRTC (load the ROCm module)",
              " to build its kernel", failures.empty() ? ", and found none" : failures);
}

}  // namespace ms::gpu
