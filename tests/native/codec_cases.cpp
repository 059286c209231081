// The codecs, on arrays of exactly the sizes that a request gives them.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <random>

#include "base/codec/coding.h"
#include "rig.hpp"

namespace {

struct Compressor {
  ms_codec codec;
  std::int64_t block_words = 0;  // of a dense one
  unsigned kept = 0;

  [[nodiscard]] std::int64_t words(std::int64_t count) const {
    if (kept == 0) return (count + 511) / 512 * block_words;
    return 2 + (count + 2047) / 2048 + kept + (kept + 1) / 2;
  }
};

// Encodes `values`, and decodes them in the next round. Returns the result, then the residual.
std::pair<std::vector<float>, std::vector<float>> round_trip(const Rank& rank,
                                                             Compressor compressor,
                                                             const std::vector<float>& values) {
  static int sequence = 0;
  const std::size_t count = values.size();
  std::vector<float> result(count), residual(count);
  std::vector<char> workspace(ms_selection_workspace({}, count, compressor.kept));
  const Plan plan{{}, Array(1), Array(compressor.words(std::ssize(values)))};
  char* encoded = reinterpret_cast<char*>(plan.output.data.get());
  const ms_coding codings[] = {{.round = 0,
                                .codec = compressor.codec,
                                .count = count,
                                .input = values.data(),
                                .residual = residual.data(),
                                .divisor = 1,
                                .encoded = encoded,
                                .scale = 0.5F,
                                .kept = compressor.kept,
                                .workspace = workspace.data()},
                               {.round = 1,
                                .codec = compressor.codec,
                                .count = count,
                                .arrivals = encoded,
                                .arrival_count = 1,
                                .divisor = 1,
                                .output = result.data(),
                                .scale = 0.5F,
                                .kept = compressor.kept}};
  ms_schedule flat = plan.flat();
  flat.codings = codings;
  flat.coding_count = std::size(codings);
  const Request request = rank.collective(plan, flat, ++sequence);
  rank.match({request.get()});
  Queue queue;
  queue.start({request.get()});
  queue.wait();
  ok(queue.finish());
  return {result, residual};
}

std::vector<float> noise(std::size_t count) {
  std::mt19937 random(1);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

}  // namespace

CASE(what_is_not_sent_is_in_the_residual) {
  Job(route, 1).run([](const Rank& rank) {
    for (const Compressor compressor : {Compressor{MS_CODEC_FLOAT16, 257},
                                        {MS_CODEC_BFLOAT16, 256},
                                        {MS_CODEC_INT8, 129},
                                        {MS_CODEC_ONE_BIT, 18},
                                        {MS_CODEC_TOP_K, 0, 1}}) {
      for (const std::size_t count : {1, 511, 2048, 2049, 5000}) {
        std::vector<float> values = noise(count);
        const auto [result, residual] = round_trip(rank, compressor, values);
        for (std::size_t at = 0; at < count; ++at) CHECK(residual[at] == values[at] - result[at]);
        CHECK(residual != values);

        values.front() = std::numeric_limits<float>::infinity();
        values.back() = std::numeric_limits<float>::quiet_NaN();
        const auto [spoilt, left] = round_trip(rank, compressor, values);
        CHECK(!std::isfinite(spoilt.front()) && std::isnan(spoilt.back()));
        CHECK(std::ranges::all_of(left, [](float value) { return std::isfinite(value); }));
      }
    }
  });
}

CASE(top_k_is_exact_when_its_sample_misleads) {
  Job(route, 1).run([](const Rank& rank) {
    constexpr unsigned kCount = 20'000, kKept = 200, kStride = 32;
    // Those that the selector samples are made the largest, so too few reach its bound, or the
    // smallest, so too many do.
    for (const float factor : {1e6F, 1e-6F, 1.0F}) {
      std::vector<float> values = noise(kCount);
      for (unsigned sample = 0; sample < kCount / kStride; ++sample) {
        values[sample * kStride + (sample * 0x9E3779B9U >> 27)] *= factor;
      }
      std::vector<float> sizes;
      for (const float value : values) sizes.push_back(std::abs(value));
      std::ranges::nth_element(sizes, sizes.begin() + kKept - 1, std::greater());
      const auto result = round_trip(rank, {MS_CODEC_TOP_K, 0, kKept}, values).first;
      for (unsigned at = 0; at < kCount; ++at) {
        CHECK(result[at] == (std::abs(values[at]) >= sizes[kKept - 1] ? values[at] : 0));
      }
    }
  });
}
