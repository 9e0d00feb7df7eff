#include "values.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>

namespace mutoscope::cli {

SizeUnit unit_in(const std::string& flag, const std::string& text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<SizeUnit> unit = SizeUnit::named(text.substr(digits));
  if (digits == 0 || !unit)
    throw InputError(concat(flag, " ", quote(text), " is not a size such as 12G, 12GB or 500MiB"));
  return *unit;
}

int64_t bytes_in(const std::string& flag, const std::string& text) {
  const SizeUnit unit = unit_in(flag, text);
  return unit.bytes(number_in<double>(flag, text.substr(0, text.find_first_not_of("0123456789."))));
}

int64_t seconds_in(const std::string& flag, const std::string& text) {
  constexpr std::array<int64_t, 4> kSeconds{1, 60, 3600, 86400};
  const size_t unit = text.size() < 2 ? std::string::npos : std::string_view("smhd").find(text.back());
  if (unit == std::string::npos || text.find_first_not_of("0123456789") != text.size() - 1)
    throw InputError(concat(flag, " ", quote(text), " is not a time such as 90s, 30m, 12h or 7d"));
  const int count = number_in<int>(flag, text.substr(0, text.size() - 1));
  if (count == 0) throw InputError(flag + " is 0, so no video could be fetched. Leave it out to keep them all");
  return count * kSeconds[unit];
}

uint64_t seed_in(const std::string& flag, const std::string& text) {
  if (!text.starts_with('-')) return number_in<uint64_t>(flag, text);
  return number_in<int64_t>(flag, text) == 0 ? 0 : std::random_device()();
}

std::pair<int64_t, std::string> frame_and_rest_in(const std::string& flag, const std::string& text,
                                                  const char* example) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos || colon == 0 || text.find_first_not_of("0123456789") != colon)
    throw InputError(
        concat(flag, " ", quote(text), " must start with a frame's number and a colon, as in 48:", example));
  return {number_in<int64_t>(flag, text.substr(0, colon)), text.substr(colon + 1)};
}

std::pair<std::string, std::optional<double>> path_and_strength_in(const std::string& flag, const std::string& text) {
  const size_t colon = text.rfind(':');
  if (text.empty() || colon == 0) throw InputError(flag + " is empty. Give it a file's name");
  if (std::error_code error; colon == std::string::npos || std::filesystem::exists(text, error)) return {text, {}};
  return {text.substr(0, colon), number_in<double>("the strength of " + flag, text.substr(colon + 1))};
}

}  // namespace mutoscope::cli
