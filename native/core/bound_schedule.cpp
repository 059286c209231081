#include "core/bound_schedule.hpp"

#include <limits>
#include <set>
#include <tuple>

namespace ms {
namespace {

// Up to this size, a second copy costs less than a handshake.
constexpr std::size_t kLargestEager = std::size_t{4} << 10;
constexpr std::size_t kSmallestStriped = std::size_t{64} << 10;
constexpr std::size_t kLargestMessage = std::size_t{1} << 40;

Error too_large() { return Error(MS_ERR_USAGE, "a message may have at most 1 TiB"); }

// Finds the memory that a schedule's steps name, and checks that it is there.
class Operands {
 public:
  explicit Operands(const ms_schedule& schedule) : schedule_(schedule) {
    if (schedule.op != nullptr && schedule.itemsize != 0) {
      arithmetic_ = Arithmetic::of(schedule.op, schedule.element);
    }
  }

  [[nodiscard]] std::size_t element_size(bool is_wide) const {
    return is_wide && schedule_.wide_itemsize != 0 ? schedule_.wide_itemsize : schedule_.itemsize;
  }

  [[nodiscard]] const ms_region& listed(std::int64_t number) const {
    if (number >= 0 && std::cmp_less(number, schedule_.region_count))
      return schedule_.regions[number];
    throw Error(MS_ERR_USAGE, "a step names region ", number, ", which is not in its schedule");
  }

  [[nodiscard]] Region region(std::int64_t number) const {
    const ms_region& region = listed(number);
    auto bytes = static_cast<double>(region.itemsize);  // A double cannot overflow here.
    for (const auto extent : std::span(region.shape, region.ndim))
      bytes *= static_cast<double>(extent);
    if (bytes > kLargestMessage) throw too_large();
    if (region.itemsize <= 0) throw Error(MS_ERR_USAGE, "an element must have at least one byte");
    return {static_cast<std::byte*>(region.base),
            region.itemsize,
            {region.shape, region.shape + region.ndim},
            {region.strides, region.strides + region.ndim},
            {region.rows, region.rows + (region.rows != nullptr ? region.shape[0] : 0)}};
  }

  [[nodiscard]] Payload::Run source_of(const ms_step& step) const {
    return {locate(step.source_buffer, step.source, step.count),
            static_cast<std::size_t>(step.count), element_size(step.source_buffer == MS_WIDE)};
  }

  [[nodiscard]] Payload::Run target_of(const ms_step& step, bool is_source_wide) const {
    if (step.target_buffer == MS_INPUT) throw Error(MS_ERR_USAGE, "a step writes the send buffer");
    Payload::Run run{locate(step.target_buffer, step.target, step.count),
                     static_cast<std::size_t>(step.count), element_size(is_source_wide)};
    const bool finishes = (step.flags & MS_FINAL) != 0 && arithmetic_ &&
                          (schedule_.divisor != 0 || is_logical(arithmetic_->op));
    const bool converts = is_source_wide != (step.target_buffer == MS_WIDE) &&
                          (schedule_.headroom != 0 || element_size(true) != element_size(false));
    if (step.with_buffer != MS_NO_BUFFER)
      run.with = locate(step.with_buffer, step.with, step.count);
    if (step.with_buffer != MS_NO_BUFFER || finishes || converts)
      run.fold = fold_of(step, is_source_wide);
    return run;
  }

  void add_copy(Copy& local, const ms_step& step) const {
    if (step.target_buffer == MS_REGION) return add_copy_of_regions(local, step);
    const Payload::Run from = source_of(step);
    Payload::Run to = target_of(step, step.source_buffer == MS_WIDE);
    if (step.terms > 1) {
      std::ignore = locate(step.source_buffer, step.source, step.terms * step.count);
      to.fold = fold_of(step, step.source_buffer == MS_WIDE);
      to.fold->terms = step.terms;
      to.fold->term_bytes = from.count * from.size;
    }
    if (to.address == from.address && !to.fold) return;
    local.append(to.address, from.address, from.count * from.size, to.fold, to.with);
  }

  [[nodiscard]] BoundSchedule::Library library(ms_step step) const {
    if (schedule_.library == nullptr) throw Error(MS_ERR_USAGE, "a library step has no call");
    BoundSchedule::Library library{*schedule_.library, {}, {}};
    step.count = library.call.source_length;
    library.source.add(source_of(step));
    step.count = library.call.target_length;
    library.target.add(target_of(step, step.target_buffer == MS_WIDE));
    return library;
  }

  // Gives the transfer its payload, and the name of its element type.
  void fill(Transfer& transfer, std::span<const ms_step> message, bool only_declares) const {
    const bool is_send = message.front().kind == MS_STEP_SEND;
    const bool is_wide = (message.front().flags & MS_WIDE_WIRE) != 0;
    std::set<std::string_view> named;
    for (const ms_step& step : message) {
      if ((is_send ? step.source_buffer : step.target_buffer) != MS_REGION) {
        const Payload::Run size_only{nullptr, static_cast<std::size_t>(step.count),
                                     element_size(false)};
        transfer.payload.add(only_declares ? size_only
                             : is_send     ? source_of(step)
                                           : target_of(step, is_wide));
        continue;
      }
      const std::int64_t number = is_send ? step.source : step.target;
      transfer.payload.add(region(number));
      if (!named.insert(listed(number).element).second) continue;
      transfer.element += std::string(named.size() > 1 ? " and " : "") + listed(number).element;
    }
    if (named.empty()) transfer.element = schedule_.element;
  }

 private:
  [[nodiscard]] std::byte* locate(std::uint8_t buffer, std::int64_t first,
                                  std::int64_t count) const {
    if (buffer == MS_NO_BUFFER || buffer > MS_WIDE || first < 0 || count < 0 ||
        count > schedule_.lengths[buffer] - first) {
      if (count == 0) return nullptr;
      throw Error(MS_ERR_USAGE, "a step names ", count, " elements from ", first,
                  ", which are not in its buffer");
    }
    return static_cast<std::byte*>(schedule_.buffers[buffer]) +
           first * element_size(buffer == MS_WIDE);
  }

  [[nodiscard]] Fold fold_of(const ms_step& step, bool is_source_wide) const {
    if (!arithmetic_) throw Error(MS_ERR_USAGE, "a step reduces, but its schedule has no op");
    return {arithmetic_->op,
            arithmetic_->element,
            element_size(true),
            schedule_.headroom,
            step.target_buffer == MS_WIDE,
            step.with_buffer == MS_WIDE,
            is_source_wide,
            (step.flags & MS_FINAL) != 0 ? schedule_.divisor : 0};
  }

  void add_copy_of_regions(Copy& local, const ms_step& step) const {
    const Region to = region(step.target);
    const Region from = region(step.source);
    if (step.with_buffer == MS_NO_BUFFER && step.terms < 2) return local.append(to, from);
    const auto arithmetic = Arithmetic::of(schedule_.op, listed(step.target).element);
    if (step.terms < 2) return local.append(to, from, Reduction::of(arithmetic));
    if (to.bytes() == 0) return;
    // The sizes give the count of terms, which may be too large for the step's field.
    const auto terms = static_cast<int>(from.bytes() / to.bytes());
    Fold fold = Fold::of(arithmetic, terms);
    fold.terms = terms;
    fold.term_bytes = to.bytes();
    local.append(to.base, from.base, to.bytes(), fold);
  }

  const ms_schedule& schedule_;
  std::optional<Arithmetic> arithmetic_;
};

}  // namespace

void BoundSchedule::add(const ms_schedule& schedule, std::span<const ms_step> steps,
                        bool only_declares) {
  const Operands operands(schedule);
  std::span codings(schedule.codings, schedule.coding_count);
  for (auto step = steps.begin(); step != steps.end();) {
    if (step == steps.begin() || step->round != step[-1].round) {
      codings = add_before(step->round, codings);
      rounds.emplace_back();
    }
    auto next = step + 1;
    if (step->kind == MS_STEP_COPY) {
      operands.add_copy(rounds.back().local, *step);
    } else if (step->kind == MS_STEP_LIBRARY) {
      rounds.back().library = operands.library(*step);
    } else {
      next = std::find_if(next, steps.end(), [](auto& row) { return (row.flags & MS_JOINS) == 0; });
      const Direction direction =
          step->kind == MS_STEP_SEND ? Direction::kSend : Direction::kReceive;
      Transfer transfer{
          {step->peer, family_.sequence, schedule.tag + step->tag, direction, family_.space}};
      operands.fill(transfer, {step, next}, only_declares);
      // If no sender can get two starts ahead, two private buffers make a handshake needless.
      const bool is_eager =
          schedule.is_synchronizing != 0 && transfer.payload.bytes() <= kLargestEager;
      if ((step->flags & MS_PIPED) != 0) {
        add_piped(std::move(transfer), (step->flags & MS_STRIPED) != 0, only_declares);
      } else {
        if ((step->flags & MS_READY) != 0) transfer.mode = Mode::kReady;
        if ((step->flags & MS_ALTERNATING) != 0 || is_eager) transfer.mode = Mode::kAlternating;
        add(std::move(transfer));
      }
    }
    step = next;
  }
  add_before(std::numeric_limits<std::uint32_t>::max(), codings);
}

std::span<const ms_coding> BoundSchedule::add_before(std::uint32_t round,
                                                     std::span<const ms_coding> codings) {
  std::size_t at = 0;
  for (; at < codings.size() && codings[at].round < round; ++at) {
    if (at == 0 || codings[at].round != codings[at - 1].round) rounds.emplace_back();
    ms_coding coding = codings[at];
    const bool narrows = coding.codec != MS_CODEC_EXACT_SUM && coding.input_type == MS_REAL_FLOAT64;
    if (coding.input != nullptr && narrows) {
      if (!alarm) alarm = std::make_shared<Alarm>();
      coding.alarm = reinterpret_cast<unsigned long long*>(alarm->word());
      rounds.back().after_local = alarm->gate();
    }
    rounds.back().local.append(coding);
  }
  return codings.subspan(at);
}

void BoundSchedule::add_piped(Transfer transfer, bool is_striped, bool only_declares) {
  if (transfer.payload.bytes() == 0) return;
  transfer.key.tag = -1 - 2 * transfer.key.tag;
  const bool is_short = transfer.payload.bytes() < kSmallestStriped || transfer.payload.count() < 2;
  if (!is_striped || (is_short && !only_declares)) return add(std::move(transfer));
  Transfer second = transfer;
  --second.key.tag;
  if (!only_declares) std::tie(transfer.payload, second.payload) = transfer.payload.halves();
  add(std::move(transfer));
  add(std::move(second));
}

void BoundSchedule::add(Transfer transfer) {
  if (transfer.key.peer < 0 || transfer.key.peer >= ranks_) {
    throw Error(MS_ERR_USAGE, "rank ", transfer.key.peer, " is not in the communicator");
  }
  if (transfer.payload.bytes() > kLargestMessage) throw too_large();
  Round& round = rounds.back();
  (transfer.key.direction == Direction::kSend ? round.sends : round.receives)
      .push_back(std::move(transfer));
}

}  // namespace ms
