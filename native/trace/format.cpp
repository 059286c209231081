#include "trace/format.hpp"

#include <iomanip>
#include <utility>

namespace ms::trace {
namespace {

using SpanKind = Span::Kind;

constexpr int kFormatVersion = 1;

struct Quoted {
  std::string_view text;
};

std::ostream& operator<<(std::ostream& out, Quoted quoted) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string escaped = "\"";
  for (const char letter : quoted.text) {
    if (letter == '"' || letter == '\\') {
      escaped += {'\\', letter};  // Perfetto would show a numeric escape undecoded.
    } else if ((letter & 0xE0) == 0) {
      escaped += {'\\', 'u', '0', '0', kDigits[letter >> 4], kDigits[letter & 0xF]};
    } else {
      escaped += letter;
    }
  }
  return out << escaped << '"';
}

struct Microseconds {
  Duration span;
};

std::ostream& operator<<(std::ostream& out, Microseconds time) {
  return out << time.span / 1us << '.' << std::setw(3) << time.span % 1us / 1ns;
}

void write_flows(std::ostream& out, const Flows& flows, bool is_send) {
  const char* comma = "";
  for (const auto& [party, flow] : flows) {
    if (party.is_send != is_send) continue;
    out << std::exchange(comma, ",") << '[' << party.peer << ',' << flow.bytes << ','
        << flow.messages << ',' << flow.waited / 1ns << ']';
  }
}

void write_operation(std::ostream& out, const Operation& operation) {
  const Latencies& latencies = operation.latencies;
  out << R"({"name":)" << Quoted{operation.name} << R"(,"bytes":)"
      << (operation.bytes ? std::to_string(*operation.bytes) : "null") << R"(,"max_ns":)"
      << latencies.longest << R"(,"latencies":[)";
  const char* comma = "";
  for (std::size_t bucket = 0; bucket < latencies.counts.size(); ++bucket) {
    if (latencies.counts[bucket] == 0) continue;
    out << std::exchange(comma, ",") << '[' << Latencies::middle_of(bucket) << ','
        << latencies.counts[bucket] << ']';
  }
  out << "]}";
}

void write_totals(std::ostream& out, const Heading& heading, const History& history) {
  const Anchor& anchor = heading.anchor;
  const auto date = [&](Time time) { return (time.time_since_epoch() + anchor.offset) / 1ns; };
  out << R"({"format":"mpistream trace","version":)" << kFormatVersion;
  const auto field = [&](const char* name, const auto& value) {
    out << ",\"" << name << "\":" << value;
  };
  field("rank", heading.rank);
  field("ranks", heading.ranks);
  field("host", Quoted{heading.host});
  field("run", Quoted{anchor.run != 0 ? std::to_string(anchor.run) : ""});
  field("origin_ns", date(heading.origin));
  field("written_ns", date(Clock::now()));
  field("clock_error_ns", anchor.error / 1ns);
  field("has_ended", heading.has_ended);
  field("failure", Quoted{heading.failure});
  field("elapsed_ns", (history.last - history.first) / 1ns);
  field("waiting_ns", history.waiting / 1ns);
  field("events", history.spans.size());
  field("dropped", history.ended - history.spans.size());
  field("is_sampled", history.has_samples);
  field("unseen", history.unseen);
  write_flows(out << R"(,"sent":[)", history.flows, true);
  write_flows(out << R"(],"received":[)", history.flows, false);
  out << R"(],"operations":[)";
  const char* comma = "";
  for (const Operation& operation : history.operations) {
    if (operation.latencies.longest > 0)
      write_operation(out << std::exchange(comma, ","), operation);
  }
  out << "]}";
}

// One row ("thread") of the viewer. A row's spans must nest, so overlapping requests take several.
struct Strip {
  static constexpr int kEnqueued = -1;
  static constexpr int kStream = 0;

  std::uint32_t queue;
  bool is_on_gpu;
  int number;

  auto operator<=>(const Strip&) const = default;

  [[nodiscard]] std::string name() const {
    const std::string prefix = (is_on_gpu ? "GPU queue " : "queue ") + std::to_string(queue);
    return number == kStream ? prefix : prefix + (number == kEnqueued ? " enqueues" : " requests");
  }
};

std::vector<Strip> lay_out(const std::vector<Span>& spans) {
  std::map<std::uint32_t, std::vector<Time>> busy_until;
  std::vector<Strip> strips;
  strips.reserve(spans.size());
  for (const Span& span : spans) {
    int number = span.kind == SpanKind::kEnqueued ? Strip::kEnqueued : Strip::kStream;
    if (span.kind == SpanKind::kRequest) {
      std::vector<Time>& ends = busy_until[span.queue];
      auto free = std::ranges::find_if(ends, [&](Time end) { return end <= span.begin; });
      if (free == ends.end()) free = ends.emplace(free);
      *free = span.end;
      number = static_cast<int>(free - ends.begin()) + 1;
    }
    strips.push_back({span.queue, span.is_on_gpu, number});
  }
  return strips;
}

std::string name_of_wait(int peer) {
  if (peer == kNobody) return "wait";
  return peer == FlowKey::kLibrary ? "wait for MPI" : "wait for rank " + std::to_string(peer);
}

void write_meaning(std::ostream& out, const Span& span, const std::string& name) {
  const auto begin = [&](const char* category, std::string_view title) -> std::ostream& {
    return out << R"("cat":")" << category << R"(","name":)" << Quoted{title}
               << R"(,"args":{"finished":)" << span.is_finished;
  };
  switch (span.kind) {
    case SpanKind::kRequest:
      begin("request", name) << R"(,"step":)" << span.count;
      break;
    case SpanKind::kWait:
      begin("wait", name_of_wait(span.peer))
          << R"(,"request":)" << Quoted{name} << R"(,"step":)" << span.count;
      break;
    case SpanKind::kKernel:
      begin("kernel", name);
      break;
    case SpanKind::kReplay:
      begin("graph", "graph") << R"(,"times":)" << span.count;
      break;
    case SpanKind::kFollow:
      begin("event", "wait for an event");
      break;
    case SpanKind::kEnqueued:
      begin("enqueue", span.count > 0 ? "graph" : name);
      if (span.count > 0) out << R"(,"times":)" << span.count;
      break;
  }
  out << "}}";
}

}  // namespace

void write_json(std::ostream& out, const Heading& heading, const History& history) {
  out.imbue(std::locale::classic());
  out << std::boolalpha << std::setfill('0');
  write_totals(out << R"({"otherData":)", heading, history);
  out << R"(,"displayTimeUnit":"ns","traceEvents":[)" << '\n';

  const auto event = [&](char phase, std::size_t thread) -> std::ostream& {
    return out << R"({"ph":")" << phase << R"(","pid":)" << heading.rank + 1 << R"(,"tid":)"
               << thread << ',';
  };
  const std::string process = "rank " + std::to_string(heading.rank) + " on " + heading.host;
  event('M', 0) << R"("name":"process_name","args":{"name":)" << Quoted{process} << "}}";

  const std::vector<Strip> strips = lay_out(history.spans);
  std::map<Strip, std::size_t> threads;
  for (const Strip& strip : strips) threads[strip] = 0;
  auto last_thread = static_cast<std::size_t>(heading.ranks);  // Keeps tids apart from the pids.
  for (auto& [strip, thread] : threads) {
    out << ",\n";
    event('M', thread = ++last_thread)
        << R"("name":"thread_name","args":{"name":)" << Quoted{strip.name()} << "}}";
  }
  for (std::size_t index = 0; index < strips.size(); ++index) {
    const Span& span = history.spans[index];
    out << ",\n";
    event('X', threads[strips[index]])
        << R"("ts":)" << Microseconds{span.begin - heading.origin} << R"(,"dur":)"
        << Microseconds{span.end - span.begin} << ',';
    write_meaning(out, span, history.names[span.name]);
  }
  out << "\n]}\n";
}

}  // namespace ms::trace
