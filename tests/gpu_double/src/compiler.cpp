#include "compiler.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "engine.hpp"
#include "kernel_abi.hpp"
#include "thread_sanitizer.hpp"

asm(".pushsection .rodata\n"
    "gpu_double_prelude:\n"
    ".incbin \"src/kernel_abi.hpp\"\n"
    ".incbin \"src/shim.hpp\"\n"
    ".byte 0\n"
    "gpu_double_hip_builtins:\n"
    ".incbin \"src/hip_builtins.hpp\"\n"
    ".byte 0\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char gpu_double_prelude[],
    gpu_double_hip_builtins[];

namespace gpu_double::compiler {

struct Program {
  std::string source;
  std::map<std::string, std::string> headers;
  std::string log, image;
};

namespace {

namespace fs = std::filesystem;
using std::string;

constexpr int kInvalidInput = 3, kInvalidOption = 5, kCompilationFailed = 6;

constexpr char kCommand[] =
    "g++ -std=c++17 -O2 -g1 -shared -fPIC -nostdinc -nostdlib -Wl,-Bsymbolic -fno-exceptions"
    " -fno-gnu-unique -fno-stack-protector -fno-threadsafe-statics -fsanitize=alignment -I."
    " -Werror=invalid-memory-model -o module.so module.cpp";
constexpr char kAccessChecks[] =
    " -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0"
    " --param asan-stack=0 --param asan-globals=0";

string shell_word(const string& text) {
  string word = "'";
  for (char letter : text) word += letter == '\'' ? string("'\\''") : string(1, letter);
  return word + "'";
}

string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

fs::path cache_folder() {
  if (const char* folder = std::getenv("GPU_DOUBLE_CACHE")) return fs::absolute(folder);
  Dl_info library;
  dladdr(gpu_double_prelude, &library);
  return fs::absolute(library.dli_fname).parent_path().parent_path() / "kernels";
}

// A folder of headers is replaced as a whole, so its age stands for their contents.
string installation_time(const fs::path& folder) {
  std::error_code ignored;
  return std::to_string(fs::last_write_time(folder, ignored).time_since_epoch().count());
}

string without_comments(string text) {
  for (size_t at = 0; (at = text.find('/', at)) != string::npos; ++at) {
    if (text[at + 1] == '/') {
      text.erase(at, text.find('\n', at) - at);
    } else if (size_t end; text[at + 1] == '*' && (end = text.find("*/", at)) != string::npos) {
      text.replace(at, end + 2 - at, " ");
    }
  }
  return text;
}

// A kernel's name is the last word before the parenthesis that opens its parameters.
std::set<string> kernel_names(const string& source) {
  std::set<string> names;
  for (size_t at = 0; (at = source.find("__global__", at)) != string::npos;) {
    size_t template_at = source.rfind("template", at), statement = source.find_last_of(";{}", at);
    bool is_template =
        template_at != string::npos && (statement == string::npos || template_at > statement);
    string name;
    do {
      at = source.find('(', at + 1);
      if (at == string::npos) return names;
      size_t end = source.find_last_not_of(" \t\n", at - 1) + 1, begin = end;
      while (begin > 0 && (std::isalnum(source[begin - 1]) || source[begin - 1] == '_')) --begin;
      name = source.substr(begin, end - begin);
    } while (name == "__launch_bounds__");
    if (!is_template) names.insert(name);
  }
  return names;
}

string translation_unit(const string& source, bool is_hip) {
  string unit = gpu_double_prelude;
  unit += (is_hip ? gpu_double_hip_builtins : "") + ("#line 1\n" + source) + "\n";
  for (const string& name : kernel_names(without_comments(source))) {
    unit += "extern \"C\" const gpu_double::Entry gpu_double_entry_" + name +
            " = gpu_double::Signature<" + name + ">::kEntry;\n";
  }
  return unit;
}

// So that a test can show what a kernel would do without one of its safeguards.
void apply_edit(Program& program) {
  string before = text_setting("GPU_DOUBLE_REPLACE", "");
  for (auto& [name, text] : program.headers) {
    size_t at = before.empty() ? string::npos : text.find(before);
    if (at != string::npos) text.replace(at, before.size(), text_setting("GPU_DOUBLE_WITH", ""));
  }
}

bool build(Program& program, const string& unit, const string& command, const fs::path& result) {
  fs::path folder = result.string() + ".build";
  fs::create_directories(folder);
  std::ofstream(folder / "module.cpp") << unit;
  for (auto& [name, text] : program.headers) {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << text;
  }
  string line = "cd " + shell_word(folder) + " && " + command + " -lgcc -lm >log 2>&1";
  bool has_built = std::system(line.c_str()) == 0;
  program.log = read_file(folder / "log");
  if (has_built) fs::rename(folder / "module.so", result);
  fs::remove_all(folder);
  return has_built;
}

}  // namespace

const char* describe(int status) {
  if (status == kInvalidOption) return "invalid option";
  if (status == kCompilationFailed) return "compilation failed";
  return status ? "invalid input" : "success";
}

// hipRTC says 9.0 in every release.
int version(int* major, int* minor, bool is_hip) {
  if (!major || !minor) return kInvalidInput;
  string text = text_setting("GPU_DOUBLE_COMPILER_VERSION", is_hip ? "9.0" : "13.0");
  if (std::sscanf(text.c_str(), "%d.%d", major, minor) != 2) {
    violation("GPU_DOUBLE_COMPILER_VERSION must be like 13.0");
  }
  return kSuccess;
}

int create(Program** program, const char* source, const char*, int header_count,
           const char** headers, const char** header_names) {
  if (!source || header_count < 0) return kInvalidInput;
  *program = new Program{source, {}, {}, {}};
  for (int i = 0; i < header_count; ++i) (*program)->headers[header_names[i]] = headers[i];
  return kSuccess;
}

int compile(Program* program, int option_count, const char** options, bool is_hip) {
  ++statistics.compilations;
  string command = kCommand;
  command += is_hip ? " -D__HIP__ -D__HIPCC__ -D__HIPCC_RTC__" : " -D__CUDACC__ -D__CUDACC_RTC__";
  if (is_sanitized()) {
    command += " -O1 -fsanitize=thread -Wno-tsan";
  } else if (setting("GPU_DOUBLE_CHECK_ACCESSES", 1)) {
    command += kAccessChecks;
  }
  apply_edit(*program);
  string chip = is_hip ? architecture() : "", installations;
  for (int i = 0; i < option_count; ++i) {
    string option = options[i];
    if (option.starts_with("-D") || option.starts_with("-I")) command += " " + shell_word(option);
    if (option.starts_with("-I")) installations += installation_time(option.substr(2));
    for (const char* flag : {"-arch=", "--gpu-architecture=", "--offload-arch="}) {
      if (!option.starts_with(flag)) continue;
      chip = option.substr(std::strlen(flag));
      if (chip.starts_with("gfx") != is_hip) return kInvalidOption;
    }
  }

  string unit = translation_unit(program->source, is_hip), device_text = program->source;
  for (auto& [name, text] : program->headers) device_text += name + '\n' + text;
  fs::path folder = cache_folder();
  fs::path result =
      folder / std::to_string(std::hash<string>{}(command + installations + unit + device_text));
  fs::create_directories(folder);
  bool has_built = fs::exists(result);
  if (!has_built) {  // One rank builds, and the others wait.
    int lock = open((result.string() + ".lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666);
    flock(lock, LOCK_EX);
    has_built = fs::exists(result) || build(*program, unit, command, result);
    close(lock);
  }
  if (!has_built) return kCompilationFailed;
  if (!is_hip && !chip.starts_with("sm_")) return kSuccess;  // A virtual chip gets only PTX.

  string object = read_file(result);
  auto has = [&](const char* text) { return device_text.find(text) != string::npos; };
  // CuPy's reductions do not ask how large a block may be.
  ImageHeader header{
      kImageMagic, object.size(), has("__syncthreads"), has("<cupy/carray.cuh>"), {}};
  chip.copy(header.architecture, sizeof header.architecture - 1);
  program->image = string(reinterpret_cast<char*>(&header), sizeof header) + object;
  return kSuccess;
}

int log_size(Program* program, size_t* size) {
  *size = program->log.size() + 1;
  return kSuccess;
}

int log(Program* program, char* text) {
  std::strcpy(text, program->log.c_str());
  return kSuccess;
}

int code_size(Program* program, size_t* size) {
  *size = program->image.size();
  return kSuccess;
}

int code(Program* program, char* image) {
  program->image.copy(image, string::npos);
  return kSuccess;
}

int destroy(Program** program) {
  delete *program;
  *program = nullptr;
  return kSuccess;
}

}  // namespace gpu_double::compiler
