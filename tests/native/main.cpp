// PROGRAM GROUP ROUTE [CASE] runs the cases of GROUP_cases.cpp, or one of them.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "check.hpp"

namespace {

struct Case {
  std::string_view file, name;
  void (*body)(Route);
};

std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

}  // namespace

bool add_case(std::string_view file, std::string_view name, void (*body)(Route)) {
  cases().push_back({file, name, body});
  return true;
}

void fail(std::string_view what, Where where) {
  std::fprintf(stderr, "%s:%u: %s\n(the last error was: %s)\n", where.file_name(), where.line(),
               std::string(what).c_str(), ms_last_error());
  std::_Exit(EXIT_FAILURE);
}

int main(int count, char** values) {
  const std::vector<std::string> arguments(values + 1, values + count);
  const std::vector<std::string> routes{"shm", "proxy", "ofi"};
  if (arguments.size() < 2) fail("usage: GROUP shm|proxy|ofi [CASE]");
  const auto route = std::ranges::find(routes, arguments[1]);
  CHECK(route != routes.end());
  for (const Case& one : cases()) {
    if (!one.file.ends_with("/" + arguments[0] + "_cases.cpp")) continue;
    if (arguments.size() > 2 && one.name != arguments[2]) continue;
    std::printf("%s\n", one.name.data());
    std::fflush(stdout);
    one.body(static_cast<Route>(route - routes.begin()));
  }
}
