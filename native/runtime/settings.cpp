#include "runtime/settings.hpp"

#include <pwd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "mpistream_runtime.h"
#include "runtime/guard.hpp"
#include "transport/table.hpp"

namespace ms::settings {
namespace {

enum class Kind : std::uint8_t { kChoice, kWord, kCount, kSeconds, kPath, kText };

struct Setting {
  std::string_view name;
  Kind kind;
  std::string_view fallback;
  std::string choices;
};

std::string transport_names() {
  std::string names = "auto";
  for (const TransportKind& kind : kTransports) names += text(", ", kind.name);
  return names;
}

// docs/settings.md says what each one means. A new setting needs only a row here. The table is
// never freed, since it may be read after static destructors have run.
const std::vector<Setting>& table() {
  static const auto* const rows = new std::vector<Setting>{
      {"TRANSPORT", Kind::kChoice, "auto", transport_names()},
      {"RANKS_PER_NODE", Kind::kCount},
      {"TIMEOUT", Kind::kSeconds, "600"},
      {"CHECK", Kind::kChoice, "0", "0, 1"},
      {"TRACE", Kind::kPath},
      {"TUNING", Kind::kPath},
      {"GPU_IPC", Kind::kChoice, "1", "0, 1"},
      {"PROVIDER", Kind::kWord, "cxi"},
      {"NIC", Kind::kText},
      {"TRAFFIC_CLASS", Kind::kChoice, "", "best_effort, low_latency, dedicated_access, bulk_data"},
  };
  return *rows;
}

const Setting& row_of(std::string_view name) {
  return table().at(std::ranges::find(table(), name, &Setting::name) - table().begin());
}

std::string variable(const std::string& name) {
  constexpr const char* kSpace = " \t\r\n";
  const char* found = std::getenv(name.c_str());
  std::string value = found != nullptr ? found : "";
  value.erase(value.find_last_not_of(kSpace) + 1);
  return value.erase(0, value.find_first_not_of(kSpace));
}

// Returns zero unless all of the text is a number. Unlike strtod, this ignores the locale.
double to_number(std::string_view value) {
  value.remove_prefix(value.starts_with('+') ? 1 : 0);
  double number = 0;
  return std::from_chars(value.begin(), value.end(), number).ptr == value.end() ? number : 0;
}

// Expands a leading "~", which a launcher passes on as it is.
std::string with_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::string user = path.substr(1, path.find('/') - 1);
  const passwd* entry = user.empty() ? nullptr : getpwnam(user.c_str());
  const std::string home = user.empty() ? variable("HOME") : entry ? entry->pw_dir : "";
  return home.empty() ? path : home + path.substr(1 + user.size());
}

long launcher_number(const char* name) { return std::strtol(variable(name).c_str(), nullptr, 10); }

bool launcher_spans_nodes() {
  for (const auto& [all, local] :
       {std::pair("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        std::pair("PMI_SIZE", "MPI_LOCALNRANKS"), std::pair("PMI_SIZE", "PALS_LOCAL_SIZE")}) {
    if (launcher_number(local) > 0 && launcher_number(all) > 0)
      return launcher_number(all) > launcher_number(local);
  }
  return launcher_number("SLURM_STEP_NUM_NODES") > 1 || launcher_number("FLUX_JOB_NNODES") > 1;
}

}  // namespace

void check_choice(std::string_view name, std::string_view argument, std::string_view value) {
  const std::string& choices = row_of(name).choices;
  const bool is_listed = (", " + choices + ",").find(text(", ", value, ",")) != std::string::npos;
  if (is_listed && value.find(',') == std::string_view::npos) return;
  throw Error(MS_ERR_USAGE, argument, " must be one of ", choices, ", not '", value, "'");
}

std::string read(std::string_view name) {
  const Setting& row = row_of(name);
  const std::string full_name = "MPISTREAM_" + std::string(name);
  std::string value = variable(full_name);
  if (value.empty()) return std::string(row.fallback);
  if (row.kind == Kind::kChoice || row.kind == Kind::kWord) {
    for (char& letter : value) letter = static_cast<char>(std::tolower(letter & 0xFF));
    if (row.kind == Kind::kChoice) check_choice(name, full_name, value);
  } else if (row.kind == Kind::kCount || row.kind == Kind::kSeconds) {
    const bool is_count = row.kind == Kind::kCount;
    const bool is_whole = value.find_first_not_of("0123456789") == std::string::npos;
    if (to_number(value) > 0 && (is_whole || !is_count)) return value;
    throw Error(MS_ERR_USAGE, full_name, " must be a positive ",
                is_count ? "integer" : "number of seconds", ", not '", value, "'");
  }
  return row.kind == Kind::kPath ? with_home(value) : value;
}

double number(std::string_view name) { return to_number(read(name)); }

void check_all() {
  for (const Setting& row : table()) read(row.name);
}

std::optional<int> launcher_rank_on_node() {
  for (const char* name :
       {"PALS_LOCAL_RANKID", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}) {
    if (!variable(name).empty()) return std::max(0L, launcher_number(name));
  }
  return std::nullopt;
}

int launcher_ranks_on_node() {
  for (const char* name : {"PALS_LOCAL_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE",
                           "SLURM_STEP_TASKS_PER_NODE"}) {
    // Slurm lists every node's count, as in "4(x2),3".
    std::istringstream counts(variable(name));
    int most = 0;
    for (int count = 0; counts >> count; counts.ignore(INT32_MAX, ','))
      most = std::max(most, count);
    if (most > 0) return most;
  }
  return 0;
}

}  // namespace ms::settings

extern "C" {

ms_status ms_setting(const char* name, const char** value) {
  return ms::guard([&] { *value = ms::keep(ms::settings::read(name)); });
}

const char* ms_setting_choices(const char* name) {
  return ms::settings::row_of(name).choices.c_str();
}

ms_status ms_timeout(double* seconds) {
  *seconds = ms::settings::to_number(ms::settings::row_of("TIMEOUT").fallback);
  return ms::guard([&] { *seconds = ms::settings::number("TIMEOUT"); });
}

int ms_may_need_threads(void) {
  using namespace ms::settings;
  const auto may_need_them = [] {
    // Slingshot needs the proxy too, for the messages that do not fit the NIC's slots.
    if (read("TRANSPORT") == "auto") return number("RANKS_PER_NODE") > 0 || launcher_spans_nodes();
    return std::ranges::any_of(ms::kTransports, [](const ms::TransportKind& kind) {
      return kind.name == read("TRANSPORT") && kind.needs == ms::TransportKind::Needs::kThreads;
    });
  };
  return ms::guard(may_need_them) == MS_OK ? 1 : 0;  // the first match reports bad settings
}

}  // extern "C"
