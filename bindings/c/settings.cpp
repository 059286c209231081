#include "settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "errors.hpp"

namespace ms::c {
namespace {

constexpr double kDefaultTimeout = 600;

std::string variable(const char* name) {
  constexpr const char* kSpace = " \t\r\n";
  const char* found = std::getenv(name);
  std::string value = found != nullptr ? found : "";
  value.erase(value.find_last_not_of(kSpace) + 1);
  return value.erase(0, value.find_first_not_of(kSpace));
}

std::string in_lower_case(std::string value) {
  for (char& letter : value) letter = static_cast<char>(std::tolower(letter & 0xFF));
  return value;
}

std::string choice(const char* name, const char* fallback,
                   std::initializer_list<const char*> choices) {
  std::string value = in_lower_case(variable(name));
  if (value.empty()) return fallback;
  std::string list;
  for (const char* allowed : choices) {
    if (value == allowed) return value;
    list += text(list.empty() ? "" : ", ", allowed);
  }
  throw Error(MPI_ERR_ARG, name, " must be one of ", list, ", not '", value, "'");
}

template <class Number>
Number positive(const char* name, Number fallback, const char* kind) {
  const std::string value = variable(name);
  if (value.empty()) return fallback;
  Number number = 0;
  const char* end = value.data() + value.size();
  if (std::from_chars(value.data(), end, number).ptr == end && number > 0) return number;
  throw Error(MPI_ERR_ARG, name, " must be a positive ", kind, ", not '", value, "'");
}

bool launcher_spans_nodes() {
  const auto number = [](const char* name) { return std::strtol(variable(name).c_str(), {}, 10); };
  for (const auto& [all, local] :
       {std::pair("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        std::pair("PMI_SIZE", "MPI_LOCALNRANKS"), std::pair("PMI_SIZE", "PALS_LOCAL_SIZE")}) {
    if (number(all) > 0 && number(local) > 0) return number(all) > number(local);
  }
  return number("SLURM_STEP_NUM_NODES") > 1 || number("FLUX_JOB_NNODES") > 1;
}

}  // namespace

Settings Settings::read() {
  timeout();
  Settings settings;
  settings.transport = choice("MPISTREAM_TRANSPORT", "auto", {"auto", "shm", "ofi", "proxy"});
  settings.ranks_per_node = positive("MPISTREAM_RANKS_PER_NODE", 0, "integer");
  settings.uses_gpu_ipc = choice("MPISTREAM_GPU_IPC", "1", {"0", "1"}) == "1";
  settings.checks = choice("MPISTREAM_CHECK", "0", {"0", "1"}) == "1";
  settings.trace = variable("MPISTREAM_TRACE");
  settings.traffic_class = choice("MPISTREAM_TRAFFIC_CLASS", "",
                                  {"best_effort", "low_latency", "dedicated_access", "bulk_data"});
  // The software provider is for tests, and is never chosen for anybody.
  const std::string provider = in_lower_case(variable("MPISTREAM_PROVIDER"));
  if (settings.transport == "ofi" && !provider.empty()) settings.provider = provider;

  std::string nics = variable("MPISTREAM_NIC");
  std::replace(nics.begin(), nics.end(), ',', ' ');
  std::istringstream names(nics);
  for (std::string name; names >> name;) settings.nics.push_back(name);
  return settings;
}

std::string Settings::statement() const {
  return text("mpistream " MPISTREAM_VERSION " with transport ", transport,
              transport == "ofi" ? " on " + provider : "",
              ranks_per_node != 0 ? text(" and ", ranks_per_node, " ranks per node") : "",
              trace.empty() ? "" : ", under MPISTREAM_TRACE");
}

bool Settings::foresees_proxy() const {
  if (transport != "auto") return transport == "proxy";
  // On Slingshot too, for the messages that do not fit the NIC's slots.
  return ranks_per_node != 0 || launcher_spans_nodes();
}

double timeout() { return positive("MPISTREAM_TIMEOUT", kDefaultTimeout, "number of seconds"); }

double timeout_or_default() {
  try {
    return timeout();
  } catch (const Error&) {
    return kDefaultTimeout;
  }
}

}  // namespace ms::c
