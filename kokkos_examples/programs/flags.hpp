// A command line of `--name value` pairs.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

namespace mpistream {

struct Flag {
  std::string name, value, meaning;
};

// Bad input throws std::invalid_argument.
class Flags {
 public:
  explicit Flags(std::vector<Flag> defaults) : flags_(std::move(defaults)) {}

  void parse(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      if (word.rfind("--kokkos-", 0) == 0) continue;
      const std::size_t equals = word.find('=');
      Flag& flag = flags_[find(word.substr(0, equals))];
      if (equals == std::string::npos && ++i == argc) {
        throw std::invalid_argument(word + " needs a value");
      }
      flag.value = equals == std::string::npos ? argv[i] : word.substr(equals + 1);
    }
  }

  std::string help() const {
    std::string text;
    for (const auto& [name, value, meaning] : flags_) {
      text += "  " + name + " " + value + "\n      " + meaning + "\n";
    }
    return text;
  }

  std::string choice(const std::string& name, const std::vector<std::string>& choices) const {
    const std::string& value = flags_[find(name)].value;
    if (std::count(choices.begin(), choices.end(), value) > 0) return value;
    std::string all;
    for (const std::string& one : choices) all += (all.empty() ? "" : ", ") + one;
    throw refusal(name, "one of " + all);
  }

  template <class Number>
  std::vector<Number> numbers(const std::string& name, char separator, Number least) const {
    const std::string& value = flags_[find(name)].value;
    const char* const end = value.data() + value.size();
    std::vector<Number> numbers;
    for (const char* next = value.data();;) {
      const auto [stop, error] = std::from_chars(next, end, numbers.emplace_back());
      if (error != std::errc{} || numbers.back() < least || (stop != end && *stop != separator)) {
        throw refusal(name, "whole numbers from " + std::to_string(least) + " to " +
                                std::to_string(std::numeric_limits<Number>::max()));
      }
      if (stop == end) return numbers;
      next = stop + 1;
    }
  }

  template <class Number>
  Number number(const std::string& name, Number least) const {
    return numbers(name, '\0', least).front();
  }

  // As in 20x31. One number serves for all axes.
  std::vector<int> size(const std::string& name, std::size_t axes) const {
    std::vector<int> sides = numbers(name, 'x', 1);
    if (sides.size() == 1) sides.assign(axes, int{sides.front()});
    if (sides.size() != axes) throw refusal(name, "1 or " + std::to_string(axes) + " numbers");
    return sides;
  }

 private:
  std::size_t find(const std::string& name) const {
    for (std::size_t index = 0; index < flags_.size(); ++index) {
      if (flags_[index].name == name) return index;
    }
    throw std::invalid_argument("there is no flag " + name + "; see --help");
  }

  std::invalid_argument refusal(const std::string& name, const std::string& wanted) const {
    return std::invalid_argument(name + " takes " + wanted + ", not '" + flags_[find(name)].value +
                                 "'");
  }

  std::vector<Flag> flags_;
};

}  // namespace mpistream
