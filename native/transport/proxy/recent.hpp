// Keeps the latest `Capacity` values of a series, for medians and quartiles.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

namespace ms::proxy {

template <class T, std::size_t Capacity>
class Recent {
 public:
  // Adds a value, and returns all that are kept in ascending order.
  std::span<const T> add(T value) {
    values_[added_++ % Capacity] = value;
    const std::span sorted = std::span(sorted_).first(std::min(added_, Capacity));
    std::partial_sort_copy(values_.begin(), values_.begin() + sorted.size(), sorted.begin(),
                           sorted.end());
    return sorted;
  }

 private:
  std::array<T, Capacity> values_{};
  std::array<T, Capacity> sorted_{};
  std::size_t added_ = 0;
};

}  // namespace ms::proxy
