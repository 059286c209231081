#include "core/part_match.hpp"

namespace ms {
namespace {

constexpr std::uint64_t kMostParts = 1 << 20;
constexpr std::uint64_t kFirstOffers = 1;  // Key::parts. Groups add the sender's first id to it.

}  // namespace

PartMatch::PartMatch(Comm& comm, const ms_request_spec& spec, BoundSchedule& bound)
    : comm_(comm), place_(to_place(spec.place)), is_read_only_(spec.is_read_only != 0) {
  layout_ = {.name = spec.name,
             .is_send = spec.is_send != 0,
             .buffer = Region{}.as_bytes(),
             .parts = spec.partitions};
  if (spec.partitions > kMostParts) {
    throw Error(MS_ERR_USAGE, spec.name, ": there may be at most ", kMostParts, " partitions");
  }
  if (bound.rounds.empty()) return;
  BoundSchedule::Round round = std::move(std::exchange(bound.rounds, {}).front());
  Transfer& whole = (layout_.is_send ? round.sends : round.receives).at(0);
  const std::size_t bytes = whole.payload.bytes();
  const std::vector<Region>& regions = whole.payload.regions();
  if (bytes > 0 && (regions.size() != 1 || !regions.front().rows.empty())) {
    throw Error(MS_ERR_USAGE, spec.name, ": the buffer must be one strided array");
  }
  if (bytes > 0) layout_.buffer = regions.front().as_bytes();
  layout_.part_bytes = bytes / layout_.parts;
  whole.key.parts = kFirstOffers;
  Message message{.direction = whole.key.direction, .payload = whole.payload, .bytes = bytes};
  first_ = std::make_unique<Link>(std::move(message), whole.key, whole.element, layout_.name);
}

void PartMatch::offer() {
  if (!first_) return;
  std::uint64_t groups = layout_.is_send ? layout_.parts : kMostParts;
  const Routing routing = comm_.route(first_->key().peer);
  if (!routing.transports.empty()) allotment_ = routing.transports.front()->allot(groups, place_);
  first_->introduce(layout_.parts, groups);
  comm_.matcher().offer(*first_, {});
}

bool PartMatch::test(Connections& connections, std::string& missing) {
  if (awaited().empty()) return true;
  if (!comm_.matcher().test(awaited(), missing)) return false;
  has_groups_ = true;
  allotment_.reset();
  const std::uint64_t parts = first_->sender_parts();
  const std::uint64_t bytes = layout_.parts * layout_.part_bytes / parts;  // of the sender's part
  layout_.group_parts = (parts + first_->most_groups() - 1) / first_->most_groups();
  layout_.group_bytes = layout_.group_parts * bytes;

  Key key = first_->key();
  key.parts += layout_.is_send ? first_->id : first_->peer_id;
  for (std::uint64_t first = 0; first < parts; first += layout_.group_parts) {
    const std::uint64_t end = std::min(parts, first + layout_.group_parts);
    Payload payload;
    for (Region& piece : layout_.buffer.slice(static_cast<std::int64_t>(first * bytes),
                                              static_cast<std::int64_t>(end * bytes))) {
      payload.add(std::move(piece));
    }
    const std::string which =
        end - first == 1 ? text("part ", first) : text("parts ", first, " to ", end - 1);
    connections.add_group(key, std::move(payload), is_read_only_,
                          text(layout_.name, layout_.is_send ? ", " : ", the sender's ", which));
  }
  connections.offer();
  return true;
}

void PartMatch::check_peer() const {
  if (!has_groups_ || !comm_.matcher().notice_for(*first_)) return;
  throw Error(MS_ERR_PEER, layout_.name, ": ", peer_hung_up(first_->key().peer).what());
}

void PartMatch::hang_up() noexcept {
  allotment_.reset();
  if (first_) comm_.matcher().close(*first_, 0);
}

}  // namespace ms
