// Writes and reads the records that ranks exchange while matching.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.hpp"

namespace ms {

using Bytes = std::string;

template <class T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T> &&
                !std::is_same_v<T, bool> && !std::is_enum_v<T>;

class Writer {
 public:
  template <Plain T>
  Writer& put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  Writer& put_text(std::string_view value) {
    put(static_cast<std::uint32_t>(value.size()));
    bytes_.append(value);
    return *this;
  }
  template <class Enum>
  Writer& put_enum(Enum value) {
    return put(static_cast<std::uint8_t>(value));
  }
  Bytes take() { return std::move(bytes_); }

 private:
  Bytes bytes_;
};

// Throws rather than read past its input, whatever a peer has sent.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <Plain T>
  T get() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string get_text() { return std::string(take(get<std::uint32_t>())); }
  template <class Enum>
  Enum get_enum(Enum last) {
    const auto value = get<std::uint8_t>();
    if (value > static_cast<std::uint8_t>(last)) throw damaged();
    return static_cast<Enum>(value);
  }

  [[nodiscard]] bool is_done() const { return rest_.empty(); }

  static Error damaged() { return Error(MS_ERR_TRANSPORT, "a peer sent a damaged match record"); }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw damaged();
    const std::string_view head = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return head;
  }

  std::string_view rest_;
};

}  // namespace ms
