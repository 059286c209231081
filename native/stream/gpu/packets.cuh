// Sends and receives small messages a word at a time, as packets (transport/packets.hpp).
#ifndef MS_STREAM_GPU_PACKETS_CUH
#define MS_STREAM_GPU_PACKETS_CUH

#include "atomics.cuh"

namespace ms_device {

// A thread issues this many loads before it uses the first.
constexpr u32 kWordsAtOnce = 4;

MS_INLINE Side side_of(u64 place) { return static_cast<Side>(place & 3); }

template <class T>
MS_INLINE T* address_of(u64 place) {
  return reinterpret_cast<T*>(place & ~u64{3});
}

MS_INLINE u64& packet_for(u64* first_slot, u64 step) { return first_slot[step % 2 * kPacketRun]; }
MS_INLINE u64 make_packet(u32 data, u64 step) { return step << 32 | data; }

// A later step's packet counts too, so a ready send that came early is detected and does not hang.
MS_INLINE bool has_arrived(u64 packet, u64 step) {
  return static_cast<int>(static_cast<u32>(packet >> 32) - static_cast<u32>(step)) >= 0;
}

MS_INLINE u32 read_word(u64 place) {
  if (side_of(place) == kAligned) return *address_of<const u32>(place);
  u32 data = 0;
  if (side_of(place) != kScattered) return data;
  MS_UNROLLED
  for (u32 index = 0; index < 4; ++index) {
    const unsigned char* byte = address_of<const unsigned char*>(place)[index];
    if (byte != nullptr) data |= u32{*byte} << 8 * index;
  }
  return data;
}

MS_INLINE void write_word(u64 place, u32 data) {
  if (side_of(place) == kAligned) *address_of<u32>(place) = data;
  if (side_of(place) != kScattered) return;
  unsigned char* bytes[4];
  MS_UNROLLED
  for (u32 index = 0; index < 4; ++index) bytes[index] = address_of<unsigned char*>(place)[index];
  MS_UNROLLED
  for (u32 index = 0; index < 4; ++index) {
    if (bytes[index] != nullptr) *bytes[index] = static_cast<unsigned char>(data >> 8 * index);
  }
}

// The next word copies of one thread, beginning at index `first`.
struct Batch {
  MS_INLINE Batch(const WordCopy* words, u32 first, u32 count) {
    MS_UNROLLED
    for (u32 i = 0; i < kWordsAtOnce; ++i) {
      const u32 index = first + i * blockDim.x;
      copies[i] = index < count ? words[index] : WordCopy{kNothing, kNothing};
    }
  }

  WordCopy copies[kWordsAtOnce];
};

// Copies words into packets, or within this GPU. The loads need not wait for `may_write`.
MS_INLINE void send_words(const WordCopy* words, u32 count, u64 step, bool may_write) {
  MS_ROLLED
  for (u32 first = threadIdx.x; first < count; first += kWordsAtOnce * blockDim.x) {
    const Batch batch(words, first, count);
    u32 data[kWordsAtOnce];
    MS_UNROLLED
    for (u32 i = 0; i < kWordsAtOnce; ++i) data[i] = read_word(batch.copies[i].from);
    if (!may_write) return;
    MS_UNROLLED
    for (u32 i = 0; i < kWordsAtOnce; ++i) {
      const u64 to = batch.copies[i].to;
      if (side_of(to) == kPacket) {
        store_relaxed(packet_for(address_of<u64>(to), step), make_packet(data[i], step));
      } else {
        write_word(to, data[i]);
      }
    }
  }
}

// Returns whether this thread's packets arrived within about 0.1 ms. If they did not, the call can
// simply be repeated.
MS_INLINE bool receive_words(const WordCopy* words, u32 count, u64 step) {
  constexpr u32 kPatience = 256;
  u32 failed_polls = 0;
  MS_ROLLED
  for (u32 first = threadIdx.x; first < count; first += kWordsAtOnce * blockDim.x) {
    const Batch batch(words, first, count);
    u64 packets[kWordsAtOnce];
    for (bool have_arrived = false; !have_arrived;) {
      MS_UNROLLED
      for (u32 i = 0; i < kWordsAtOnce; ++i) {
        const u64 from = batch.copies[i].from;
        packets[i] = side_of(from) == kPacket
                         ? load_relaxed(packet_for(address_of<u64>(from), step))
                         : make_packet(0, step);
      }
      have_arrived = true;
      MS_UNROLLED
      for (u32 i = 0; i < kWordsAtOnce; ++i) have_arrived &= has_arrived(packets[i], step);
      if (!have_arrived && ++failed_polls == kPatience) return false;
    }
    MS_UNROLLED
    for (u32 i = 0; i < kWordsAtOnce; ++i) {
      write_word(batch.copies[i].to, static_cast<u32>(packets[i]));
    }
  }
  return true;
}

}  // namespace ms_device

#endif
