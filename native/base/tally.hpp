// Checks the counts of an all-to-allv that makes them in its stream, and turns them into offsets.
// The host and the GPU both compile this file, so it includes nothing.
//
// A start tallies twice. The first tally reads send_counts and writes a note for each peer. When
// the peers' notes have come, the second writes recv_counts. No row moves until both have passed.
//
// A Team is the threads that share a tally: one on the host, and a block on a GPU.
#ifndef MS_BASE_TALLY_HPP
#define MS_BASE_TALLY_HPP

#ifndef MS_PORTABLE
#define MS_PORTABLE inline
#endif

namespace ms_tally {

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

// A user's array of integers, with an entry for each peer.
struct Counts {
  char* first;
  i64 stride;  // in bytes
  u32 width, is_signed;
};

// What a rank tells a peer. If one of its counts is bad, every note describes that count instead.
struct Note {
  i64 rows;
  i64 total;    // of all the rank's counts, or of those before the bad one
  i64 limit;    // what the total may be
  i64 culprit;  // the index of the bad count plus one, or 0
};

// The rows for one peer, or from it, in the current start. The offsets are in bytes.
struct Block {
  i64 to, from;
  i64 bytes;
  i64 all_bytes, messages;  // of all starts
};

// What the host may know of a Block.
struct Entry {
  i64 bytes, all_bytes, messages;
  i64 senders_bytes;  // all that the block's sender sends in this start
};

// The `source` of a fault is one of these, or else the index, plus one, of the peer whose note it
// is.
constexpr i64 kOwnCount = -1;
constexpr i64 kNoRoom = -2;  // the note describes the received count that does not fit

struct Fault {
  Note note;
  i64 source;
};

struct Report {
  i64 alarm;  // as in core/alarm.hpp
  Fault fault;
};

struct Tally {
  enum Side : u32 { kSends, kReceives };

  Side side;
  u32 peers, own;  // `own` is this rank's index among its peers, or else `peers`
  Counts counts;
  i64 limit;      // on the sum of the counts
  i64 most_rows;  // that one count can hold
  i64 row_bytes;

  Note* told;  // one more than the peers; the last is scratch
  const Note* heard;
  Block* blocks;   // the sends, and then the receives
  Entry* entries;  // in the same order, in host memory
  Report* report;  // in host memory
};

struct Sums {
  i64 before, all;
};

// How a block passes through a pipe. A padded one is always one piece, so a NIC can be armed for it
// early. It is cut short only if its receiver has no room for it, and so is about to fail.
struct Cut {
  MS_PORTABLE Cut(u64 block_bytes, u64 piece_bytes, bool is_padded)
      : bytes(is_padded && block_bytes > piece_bytes ? piece_bytes : block_bytes),
        pieces(is_padded ? 1 : (bytes == 0 ? 0 : (bytes - 1) / piece_bytes + 1)) {}

  u64 bytes, pieces;
};

template <class Signed, class Unsigned>
MS_PORTABLE i64 read_as(const char* address, bool is_signed) {
  const Unsigned bits = *reinterpret_cast<const Unsigned*>(address);
  return is_signed ? static_cast<i64>(static_cast<Signed>(bits)) : static_cast<i64>(bits);
}

MS_PORTABLE i64 read(const Counts& counts, u32 index) {
  const char* address = counts.first + index * counts.stride;
  const bool is_signed = counts.is_signed != 0;
  if (counts.width == 8) return read_as<i64, u64>(address, is_signed);
  if (counts.width == 4) return read_as<int, u32>(address, is_signed);
  if (counts.width == 2) return read_as<short, unsigned short>(address, is_signed);
  return read_as<signed char, unsigned char>(address, is_signed);
}

MS_PORTABLE void write(const Counts& counts, u32 index, i64 rows) {
  char* address = counts.first + index * counts.stride;
  if (counts.width == 8) *reinterpret_cast<i64*>(address) = rows;
  if (counts.width == 4) *reinterpret_cast<u32*>(address) = static_cast<u32>(rows);
  if (counts.width == 2)
    *reinterpret_cast<unsigned short*>(address) = static_cast<unsigned short>(rows);
  if (counts.width == 1) *address = static_cast<char>(rows);
}

// A bad count weighs just enough to overflow the limit. So no sum can wrap, and the first fault of
// any kind is where the running sum passes the limit.
MS_PORTABLE i64 weight(const Tally& tally, i64 rows) {
  return rows < 0 || rows > tally.limit || rows > tally.most_rows ? tally.limit + 1 : rows;
}

// The host diagnoses a stall twice, some time apart, so these stores need no ordering.
template <class Team>
MS_PORTABLE void raise_alarm(const Tally& tally, Team team, const Fault& fault) {
  Fault& report = tally.report->fault;
  team.store(report.note.rows, fault.note.rows);
  team.store(report.note.total, fault.note.total);
  team.store(report.note.limit, fault.note.limit);
  team.store(report.note.culprit, fault.note.culprit);
  team.store(report.source, fault.source);
  team.store(tally.report->alarm, -(i64{1} << 62));
}

template <class Team>
MS_PORTABLE void tally_sends(const Tally& tally, Team team) {
  const auto [begin, end] = team.share(tally.peers);
  i64 own = 0;
  for (u32 peer = begin; peer < end; ++peer) own += weight(tally, read(tally.counts, peer));
  auto [before, all] = team.scan(own);

  Note& objection = tally.told[tally.peers];
  for (u32 peer = begin; peer < end && before <= tally.limit; ++peer) {
    const i64 rows = read(tally.counts, peer);
    if (before + weight(tally, rows) > tally.limit) {
      objection = {rows, before, tally.limit, peer + 1};
      raise_alarm(tally, team, {objection, kOwnCount});
      break;
    }
    tally.told[peer] = {rows, all, tally.limit, 0};
    Block& block = tally.blocks[peer];
    block.to = 0;
    block.from = before * tally.row_bytes;
    block.bytes = rows * tally.row_bytes;
    before += rows;
  }
  if (all <= tally.limit) return;
  team.synchronize();
  for (u32 peer = begin; peer < end; ++peer) tally.told[peer] = objection;
}

template <class Team>
MS_PORTABLE void publish(const Tally& tally, Team team, u32 index, const Note& note, u64 start) {
  Block& block = tally.blocks[index];
  block.all_bytes = (start == 1 ? 0 : block.all_bytes) + block.bytes;
  block.messages = (start == 1 ? 0 : block.messages) + (block.bytes > 0 ? 1 : 0);
  Entry& entry = tally.entries[index];
  team.store(entry.bytes, block.bytes);
  team.store(entry.all_bytes, block.all_bytes);
  team.store(entry.messages, block.messages);
  team.store(entry.senders_bytes, note.total * tally.row_bytes);
}

// Returns whether the blocks are sound. `start` counts from 1.
template <class Team>
MS_PORTABLE bool tally_receives(const Tally& tally, Team team, u64 start) {
  if (tally.peers == 0 || tally.told[0].culprit != 0) return false;
  const auto note_from = [&](u32 peer) {
    return (peer == tally.own ? tally.told : tally.heard)[peer];
  };
  const auto weigh = [&](const Note& note) {
    return weight(tally, note.culprit != 0 ? -1 : note.rows);
  };
  const auto [begin, end] = team.share(tally.peers);
  i64 own = 0;
  for (u32 peer = begin; peer < end; ++peer) own += weigh(note_from(peer));
  auto [before, all] = team.scan(own);

  for (u32 peer = begin; peer < end && before <= tally.limit; ++peer) {
    const Note note = note_from(peer);
    if (before + weigh(note) > tally.limit) {
      const Note overflow{note.rows, before, tally.limit, peer + 1};
      raise_alarm(tally, team,
                  note.culprit != 0 ? Fault{note, peer + 1} : Fault{overflow, kNoRoom});
      break;
    }
    if (all <= tally.limit) {
      write(tally.counts, peer, note.rows);
      Block& block = tally.blocks[tally.peers + peer];
      block.to = before * tally.row_bytes;
      block.from = peer == tally.own ? tally.blocks[peer].from : 0;
      block.bytes = note.rows * tally.row_bytes;
      publish(tally, team, peer, tally.told[peer], start);
      publish(tally, team, tally.peers + peer, note, start);
    }
    before += note.rows;
  }
  team.synchronize();
  return all <= tally.limit;
}

// Returns whether the counted lanes must now take their sizes from their blocks.
template <class Team>
MS_PORTABLE bool run(const Tally& tally, Team team, u64 start) {
  if (tally.side == Tally::kReceives) return tally_receives(tally, team, start);
  tally_sends(tally, team);
  return false;
}

}  // namespace ms_tally

#endif
