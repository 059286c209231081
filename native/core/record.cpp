#include "core/record.hpp"

namespace ms {
namespace {

enum class Kind : std::uint8_t { kOffer, kNotice, kRefusal, kDeparture, kStop };

void put_offer(Writer& out, const Offer& offer) {
  out.put(offer.records_seen).put_enum(offer.mode).put(offer.bytes).put(offer.count);
  out.put(offer.digest).put(offer.parts).put(offer.most_groups);
  out.put_text(offer.element).put_text(offer.refusals);
  out.put(static_cast<std::uint8_t>(offer.routes.size()));
  for (const Offer::Route& route : offer.routes) {
    out.put_text(route.transport).put_text(route.address);
  }
}

Offer get_offer(Reader& in) {
  Offer offer;
  offer.records_seen = in.get<std::uint64_t>();
  offer.mode = in.get_enum(Mode::kAlternating);
  offer.bytes = in.get<std::uint64_t>();
  offer.count = in.get<std::uint64_t>();
  offer.digest = in.get<std::uint64_t>();
  offer.parts = in.get<std::uint64_t>();
  offer.most_groups = in.get<std::uint64_t>();
  offer.element = in.get_text();
  offer.refusals = in.get_text();
  offer.routes.resize(in.get<std::uint8_t>());
  for (Offer::Route& route : offer.routes) {
    route.transport = in.get_text();
    route.address = in.get_text();
  }
  return offer;
}

}  // namespace

Bytes encode(const Record& record) {
  Writer out;
  const Key& key = record.key;
  out.put(key.peer).put(key.sequence).put(key.tag).put_enum(key.direction);
  out.put(key.space).put(key.parts).put(record.id);
  if (const auto* offer = std::get_if<Offer>(&record.body)) {
    put_offer(out.put_enum(Kind::kOffer), *offer);
  } else if (const auto* notice = std::get_if<Notice>(&record.body)) {
    out.put_enum(Kind::kNotice).put(notice->finishes).put(notice->spoiled);
  } else if (const auto* departure = std::get_if<Departure>(&record.body)) {
    out.put_enum(Kind::kDeparture).put(departure->rank).put(departure->calls);
    out.put_text(departure->why);
  } else if (const auto* stop = std::get_if<Stop>(&record.body)) {
    out.put_enum(Kind::kStop).put(stop->number).put(stop->before);
    out.put(stop->starts).put(stop->replays);
  } else {
    out.put_enum(Kind::kRefusal);
  }
  return out.take();
}

Record decode(std::string_view bytes) {
  Reader in(bytes);
  Record record;
  record.key.peer = in.get<int>();
  record.key.sequence = in.get<std::uint64_t>();
  record.key.tag = in.get<int>();
  record.key.direction = in.get_enum(Direction::kReceive);
  record.key.space = in.get<std::uint64_t>();
  record.key.parts = in.get<std::uint64_t>();
  record.id = in.get<std::uint64_t>();
  const Kind kind = in.get_enum(Kind::kStop);
  if (kind == Kind::kOffer) {
    record.body = get_offer(in);
  } else if (kind == Kind::kNotice) {
    record.body = Notice{in.get<std::uint64_t>(), in.get<std::uint64_t>()};
  } else if (kind == Kind::kDeparture) {
    record.body = Departure{in.get<int>(), in.get<std::uint64_t>(), in.get_text()};
  } else if (kind == Kind::kStop) {
    record.body = Stop{in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.get<std::uint64_t>(),
                       in.get<std::uint64_t>()};
  } else {
    record.body = Refusal{};
  }
  return record;
}

}  // namespace ms
