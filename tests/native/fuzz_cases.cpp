// Damaged match records. FUZZ_SEED and FUZZ_COUNT choose the run. Beyond the sanitizers' own
// checks, system_calls.cpp refuses a huge or stray mapping, allocation or release.
#include <cstdlib>
#include <cstring>
#include <random>

#include "base/shared_file.hpp"
#include "core/record.hpp"
#include "rig.hpp"

namespace {

std::uint64_t setting(const char* name) {
  CHECK(std::getenv(name) != nullptr);
  return std::stoull(std::getenv(name));
}

class Damage {
 public:
  explicit Damage(std::uint64_t seed) : random_(seed) {}

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  std::uint64_t near(std::uint64_t number) {
    const std::uint64_t bit = 1ULL << below(64);
    const std::uint64_t choices[] = {
        0,          1,          ~0ULL,         bit,        bit - 1,
        number + 1, number - 1, number + 4096, number / 2, number ^ bit,
        -number,    random_()};
    return choices[below(std::size(choices))];
  }

  // Mostly to numbers, since those are what the parser lets through.
  void to_bytes(std::string& bytes) {
    const std::size_t at = below(bytes.size() + 1);
    switch (below(10)) {
      case 0:
        return bytes.resize(at);
      case 1:
        bytes.insert(at, below(9), static_cast<char>(random_()));
        return;
      default:
        const std::size_t start = below(4) == 0 ? at : at / 8 * 8;
        const std::size_t width = std::min<std::size_t>(8, bytes.size() - start);
        std::uint64_t word = 0;
        std::memcpy(&word, bytes.data() + start, width);
        word = near(word);
        std::memcpy(bytes.data() + start, &word, width);
    }
  }

  // Leaves it well formed, so that the damage reaches the matcher, the link and the transport.
  void to_fields(std::string& message) {
    ms::Record record = ms::decode(message);
    auto* offer = std::get_if<ms::Offer>(&record.body);
    if (offer == nullptr) return;
    for (auto left = 1 + below(3); left > 0; --left) {
      const auto field = below(16);
      if (field == 0) offer->mode = static_cast<Mode>(below(3));
      if (field == 1) offer->bytes = near(offer->bytes);
      if (field == 2) offer->records_seen = near(record.id = near(record.id));
      if (field == 3) to_bytes(below(2) == 0 ? offer->element : offer->routes.at(0).transport);
      if (field == 4) offer->routes.push_back(offer->routes.at(0));
      if (field == 5) record.key.peer = static_cast<int>(near(record.key.peer));
      if (field > 5) to_bytes(offer->routes.at(0).address);
    }
    if (below(16) == 0) record.id = below(3);
    if (below(32) == 0) record.body = ms::Notice{near(1), near(1)};
    if (below(32) == 0) record.body = ms::Refusal{};
    message = ms::encode(record);
  }

 private:
  std::mt19937_64 random_;
};

// One end of a message on any of its paths.
Request draw_end(const Rank& rank, std::uint64_t seed) {
  Damage dice(seed);  // the same on both ranks
  const bool sends = dice.below(2) == static_cast<std::uint64_t>(rank.number);
  if (dice.below(8) == 0) {  // a halo that is written in place
    return rank.message(sends ? MS_STEP_SEND : MS_STEP_RECV, Array(8192, Memory::kSharedRows),
                        rank.next(), 0, Mode::kAlternating);
  }
  const std::int64_t count = std::array{0, 256, 1024, 8192, 65536}[dice.below(5)];
  const std::array memories{dice.below(4), dice.below(4)};
  if (dice.below(2) == 0) {
    const Array array(count, static_cast<Memory>(memories[rank.number]));
    return rank.message(sends ? MS_STEP_SEND : MS_STEP_RECV, array, rank.next(), 0,
                        static_cast<Mode>(dice.below(3)));
  }
  const Array array(count + 1, static_cast<Memory>(memories[rank.number] % 2));
  const ms_step row{.count = count + 1,
                    .peer = rank.next(),
                    .kind = static_cast<std::uint8_t>(sends ? MS_STEP_SEND : MS_STEP_RECV),
                    .flags = static_cast<std::uint8_t>(dice.below(2) * MS_PIPED),
                    .target_buffer = MS_OUTPUT,
                    .source_buffer = MS_INPUT,
                    .with_buffer = static_cast<std::uint8_t>(dice.below(2) * MS_OUTPUT)};
  const Plan plan{{row}, array, array};
  ms_schedule flat = plan.flat();
  flat.is_synchronizing = static_cast<int>(dice.below(2));
  return rank.collective(plan, flat, 1);
}

// Wrong data or a stuck wait may follow from a record that is plausible. A crash may not.
void run_if_matched(const std::vector<Request>& ends) {
  std::vector<ms_request*> matched;
  for (const Request& end : ends) {
    if (ms_request_test_match(end.get()) == MS_OK) matched.push_back(end.get());
  }
  Queue queue;
  for (int step = 0; step < 3; ++step) {
    queue.start(matched);
    queue.wait();
  }
  CHECK(ms_queue_synchronize(queue, 1e-3) != MS_ERR_INTERNAL);
  ok(ms_queue_abort(queue));
}

// Rank 0 gets a damaged offer. Returns how its match went.
ms_status match_damaged(Route route, std::uint64_t seed) {
  Damage damage(~seed);
  Job job(route, 2);
  job.world.tamper = [&](std::string& message) {
    if (damage.below(8) == 0) return damage.to_bytes(message);
    std::string record = ms::Reader(message).get_text();
    damage.to_fields(record);
    message = ms::Writer().put_text(record).take();
  };
  std::vector<Request> ends;
  for (const Rank& rank : job.ranks) {
    ends.emplace_back(draw_end(rank, seed))->request->offer();
  }
  ok(ms_comm_poll(job.ranks[1].comm));
  job.world.tamper = nullptr;
  ms_status status = ms_comm_poll(job.ranks[0].comm);
  if (status == MS_OK) status = ms_request_test_match(ends[0].get());
  CHECK(status == MS_OK || *ms_last_error() != '\0');
  // The model of the card aborts when work fires at an address that it does not know.
  if (status == MS_OK && route != Route::kOfi) run_if_matched(ends);
  return status;
}

}  // namespace

CASE(the_parser_refuses_or_reads_back) {
  Damage damage(setting("FUZZ_SEED"));
  const ms::Offer offer{
      .bytes = 8, .element = "int32", .routes = {{"shm", "address"}, {"ofi", ""}}};
  const std::string records[] = {ms::encode({.body = offer}), ms::encode({.body = ms::Notice{}})};
  int refused = 0;
  for (auto left = 10 * setting("FUZZ_COUNT"); left > 0; --left) {
    std::string message = records[damage.below(2)];
    for (auto times = 1 + damage.below(3); times > 0; --times) damage.to_bytes(message);
    try {
      CHECK(message.starts_with(ms::encode(ms::decode(message))));
    } catch (const ms::Error& error) {
      CHECK(error.status() == MS_ERR_TRANSPORT || error.status() == MS_ERR_MATCH);
      ++refused;
    }
  }
  CHECK(refused > 0);
}

CASE(a_damaged_offer_gives_a_clean_error) {
  const Job keeps_the_card_open(route, 1);
  // As in a long job, most of the shared file is holes.
  ms::SharedFile::own()->reserve(256 << 20);
  std::array<int, MS_ERR_INTERNAL + 1> outcomes{};
  const std::uint64_t first = setting("FUZZ_SEED");
  for (std::uint64_t seed = first; seed < first + setting("FUZZ_COUNT"); ++seed) {
    std::fprintf(stderr, "\rFUZZ_SEED=%lu ", seed);  // the last one reproduces a failure
    ++outcomes[match_damaged(route, seed)];
    CHECK(outcomes[MS_ERR_MEMORY] == 0 && outcomes[MS_ERR_INTERNAL] == 0);
  }
  const bool is_long_enough = setting("FUZZ_COUNT") >= 100;
  for (const ms_status usual : {MS_OK, MS_PENDING, MS_ERR_MATCH, MS_ERR_TRANSPORT}) {
    CHECK(!is_long_enough || outcomes[usual] > 0);
  }
}
