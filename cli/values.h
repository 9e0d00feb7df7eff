#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "core/size_unit.h"
#include "core/text.h"
#include "mutoscope/error.h"

// These functions read a flag's value from its text. A mistake throws an InputError that names the flag.
namespace mutoscope::cli {

// Parsing is strict and decimal, whereas CLI11's own conversion reads 010 as 8, and an empty word as 0.
template <typename Number>
Number number_in(const std::string& flag, std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc::result_out_of_range) throw InputError(concat(flag, " ", quote(text), " is too large"));
  if (error != std::errc() || end != text.end()) {
    throw InputError(concat(flag, " ", quote(text), " is not a ",
                            std::is_integral_v<Number> ? "whole number" : "number such as 2.5"));
  }
  return value;
}

template <typename Number = double>
std::vector<Number> numbers_in(const std::string& flag, std::string text) {
  for (char& c : text) c = c == ',' || c == '[' || c == ']' ? ' ' : c;
  std::vector<Number> numbers;
  std::istringstream words(text);
  for (std::string word; words >> word;) numbers.push_back(number_in<Number>(flag, word));
  if (numbers.empty())
    throw InputError(concat(flag, " needs numbers, as in ", std::is_integral_v<Number> ? "28,29" : "1,0.75,0.4,0"));
  return numbers;
}

// "12G" and "12GiB" are powers of two, and "12GB" is a power of ten.
int64_t bytes_in(const std::string& flag, const std::string& text);
SizeUnit unit_in(const std::string& flag, const std::string& text);
// `text` is a time such as "90s", "30m", "12h" or "7d".
int64_t seconds_in(const std::string& flag, const std::string& text);
// A negative seed is replaced with a random one.
uint64_t seed_in(const std::string& flag, const std::string& text);
// `text` has the form FRAME:REST.
std::pair<int64_t, std::string> frame_and_rest_in(const std::string& flag, const std::string& text,
                                                  const char* example);
// `text` has the form FILE[:S]. A file whose own name ends like that has no strength.
std::pair<std::string, std::optional<double>> path_and_strength_in(const std::string& flag, const std::string& text);

}  // namespace mutoscope::cli
