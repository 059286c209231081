// Top-k on a GPU, by radix selection of the cut: the k-th largest magnitude. Each pass is a round,
// so no block waits for another. Even passes cover the whole vector, and odd ones use one block.
//
//     0, 2, 4  count the values of a digit      1, 3, 5  pick the cut's digit
//     6        count what each tile keeps       7        place the tiles in the message
//     8        write the message
#ifndef MS_STREAM_GPU_SELECTION_CUH
#define MS_STREAM_GPU_SELECTION_CUH

#include "team.cuh"
// team.cuh must come first, because it defines the macros that sparse.hpp uses.
#include "sparse.hpp"

namespace ms_device {

class Selector {
 public:
  // `room` is shared memory, with a word for each bin.
  __device__ Selector(const ms_coding& step, u32* room)
      : step_(step),
        message_(ms_codecs::message_at(step.encoded, step)),
        selection_(*static_cast<ms_codecs::Selection*>(step.workspace)),
        ties_(reinterpret_cast<u32*>(&selection_ + 1)),
        room_(room) {}

  // Runs the step's pass on tiles [first, last).
  __device__ void run(u64 first, u64 last) const {
    static_assert(2 * ms_codecs::kDigits + 3 == MS_SELECTION_PASSES);
    const auto digit = static_cast<int>(step_.pass / 2);
    if (step_.pass % 2 == 1) return digit < ms_codecs::kDigits ? pick(digit) : place_tiles();
    if (digit < ms_codecs::kDigits) return count_digit(digit, first, last);
    for (u64 tile = first; tile < last; ++tile) {
      digit == ms_codecs::kDigits ? count_kept(tile) : emit(tile);
    }
  }

 private:
  // A tile's tally has the values above the cut in its high 16 bits, and the ties in its low 16.
  static constexpr u32 kAbove = 1 << 16;

  [[nodiscard]] __device__ float value_at(u64 index) const {
    if (step_.residual != nullptr && step_.pass > 0) return step_.residual[index];
    float value = ms_codecs::input_at(step_.input, step_.input_type, index);
    if (step_.residual != nullptr) value = step_.residual[index] += value;
    ms_codecs::check_range(step_, index, value);
    return value;
  }

  __device__ static u32 tally(float value, u32 cut) {
    const u32 size = ms_codecs::magnitude(value);
    return size > cut ? kAbove : (size == cut ? 1 : 0);
  }

  __device__ void count_digit(int digit, u64 first, u64 last) const {
    const u32 cut = selection_.cut.size;
    Team::each(ms_codecs::kBins, [&](int bin) { room_[bin] = 0; });
    for (u64 tile = first; tile < last; ++tile) {
      const ms_codecs::Span span = ms_codecs::span_of(step_, tile);
      Team::each(span.count, [&](int i) {
        const u32 size = ms_codecs::magnitude(value_at(span.first + i));
        if (!ms_codecs::shares_digits(size, cut, digit)) return;
        atomicAdd(&room_[ms_codecs::bin_of(size, digit)], 1U);
      });
    }
    Team::each(ms_codecs::kBins, [&](int bin) {
      if (room_[bin] != 0) atomicAdd(&selection_.bins[bin], room_[bin]);
    });
  }

  // Picks one digit of the cut from the histogram, and zeroes the bins for the next count.
  __device__ void pick(int digit) const {
    constexpr u32 kTop = ms_codecs::kBins - 1;
    const ms_codecs::Cut cut = digit == 0 ? ms_codecs::Cut{0, step_.kept} : selection_.cut;
    const Share share(ms_codecs::kBins);
    u32 own = 0;
    MS_ROLLED
    for (u32 at = share.begin; at < share.end; ++at) own += selection_.bins[kTop - at];
    u32 above = sum_before(own, room_);
    MS_ROLLED
    for (u32 at = share.begin; at < share.end; ++at) {
      const u32 count = selection_.bins[kTop - at];
      selection_.bins[kTop - at] = 0;
      if (above < cut.ties && cut.ties <= above + count) {
        selection_.cut = {cut.size | (kTop - at) << ms_codecs::shift_of(digit), cut.ties - above};
      }
      above += count;
    }
  }

  __device__ void count_kept(u64 tile) const {
    const ms_codecs::Span span = ms_codecs::span_of(step_, tile);
    const u32 cut = selection_.cut.size;
    u32 own = 0;
    Team::each(span.count, [&](int i) { own += tally(value_at(span.first + i), cut); });
    const u32 all = sum_before(own, room_) + own;
    if (threadIdx.x + 1 != blockDim.x) return;
    message_.starts[tile] = all / kAbove;
    ties_[tile] = all % kAbove;
  }

  // Computes where each tile starts in the message, and sets `ties_` to the ties that it may keep.
  __device__ void place_tiles() const {
    const auto tiles = static_cast<u32>(ms_codecs::tiles_in(step_.count));
    const Share share(tiles);
    u32 above = 0;
    u32 ties = 0;
    MS_ROLLED
    for (u32 tile = share.begin; tile < share.end; ++tile) {
      above += message_.starts[tile];
      ties += ties_[tile];
    }
    above = sum_before(above, room_);
    ties = sum_before(ties, room_);
    const u32 most = selection_.cut.ties;
    MS_ROLLED
    for (u32 tile = share.begin; tile < share.end; ++tile) {
      const u32 taken = ties < most ? ties : most;
      const u32 start = above + taken;
      above += message_.starts[tile];
      ties += ties_[tile];
      message_.starts[tile] = start;
      ties_[tile] = most - taken;
    }
    if (threadIdx.x != 0) return;
    message_.starts[tiles] = step_.kept;
    *message_.background = 0;
  }

  __device__ void emit(u64 tile) const {
    const ms_codecs::Span span = ms_codecs::span_of(step_, tile);
    const Share share(span.count);
    const u32 cut = selection_.cut.size;
    const u32 most = ties_[tile];
    u32 own = 0;
    MS_ROLLED
    for (u32 i = share.begin; i < share.end; ++i) own += tally(value_at(span.first + i), cut);
    const u32 before = sum_before(own, room_);
    u32 ties = before % kAbove;
    u32 at = message_.starts[tile] + before / kAbove + (ties < most ? ties : most);
    MS_ROLLED
    for (u32 i = share.begin; i < share.end; ++i) {
      const float value = value_at(span.first + i);
      const u32 kind = tally(value, cut);
      if (kind == kAbove || (kind == 1 && ties++ < most)) {
        message_.values[at] = value;
        message_.offsets[at++] = static_cast<unsigned short>(i);
      } else if (ms_codecs::is_finite(value)) {
        continue;
      } else {
        *message_.background = ms_halves::value_of(ms_codecs::kNan);
      }
      if (step_.residual != nullptr) step_.residual[span.first + i] = 0;
    }
  }

  const ms_coding& step_;
  ms_codecs::Message message_;
  ms_codecs::Selection& selection_;
  u32* ties_;
  u32* room_;
};

}  // namespace ms_device

#endif
