// Runs one case in a child process and checks how it ended. With no argument, lists the cases.
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <map>
#include <string>

#include "rig.hpp"

namespace {

struct Case {
  void (*run)();
  const char* rule;
};

std::map<std::string, Case>& cases() {
  static std::map<std::string, Case> all;
  return all;
}

bool passes(const Case& chosen) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    dup2(ends[1], STDERR_FILENO);
    chosen.run();
    std::exit(0);
  }
  close(ends[1]);
  std::string output;
  char chunk[512];
  for (ssize_t got; (got = read(ends[0], chunk, sizeof chunk)) > 0;) output.append(chunk, got);
  std::fputs(output.c_str(), stderr);
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  if (!chosen.rule) return status == 0;
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT &&
         output.find(chosen.rule, output.find("cxi model: ")) != std::string::npos;
}

}  // namespace

bool add_case(const char* name, void (*run)(), const char* rule) {
  return cases().emplace(name, Case{run, rule}).second;
}

void check_failed(const char* text, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: check failed: %s\n", file, line, text);
  _exit(1);
}

int main(int count, char** arguments) {
  namespace fs = std::filesystem;
  if (count != 2 || !cases().contains(arguments[1])) {
    for (const auto& entry : cases()) std::puts(entry.first.c_str());
    return count == 1 ? 0 : 2;
  }
  set("FI_PROVIDER_PATH", (fs::canonical("/proc/self/exe").parent_path() / "provider").c_str());
  set("FI_PROVIDER", "cxi");
  std::string folder = fs::temp_directory_path() / "cxi-selftest-XXXXXX";
  CHECK(mkdtemp(folder.data()));
  set("CXI_MODEL_DIR", folder.c_str());
  bool passed = passes(cases()[arguments[1]]);
  fs::remove_all(folder);
  std::printf("%s: %s\n", arguments[1], passed ? "passed" : "FAILED");
  return !passed;
}
