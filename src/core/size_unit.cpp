#include "core/size_unit.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "core/text.h"

namespace mutoscope {
namespace {

constexpr int kMega = 2;

std::string with_decimals(double value, int most) {
  std::string text = concat(std::fixed, std::setprecision(most), value);
  if (most > 0) text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

}  // namespace

std::optional<SizeUnit> SizeUnit::named(std::string_view suffix) {
  SizeUnit unit;
  unit.suffix_ = suffix;
  std::erase(unit.suffix_, ' ');
  const std::string name = ascii_lowercase(unit.suffix_);
  if (name.empty() || name == "b") return unit;
  const size_t prefix = std::string_view("kmgt").find(name[0]);
  const std::string ending = name.substr(1);
  if (prefix == std::string_view::npos || !(ending.empty() || ending == "b" || ending == "ib")) return std::nullopt;
  unit.power_ = static_cast<int>(prefix) + 1;
  unit.base_ = ending == "b" ? 1000 : 1024;
  return unit;
}

int64_t SizeUnit::bytes(double count) const { return static_cast<int64_t>(std::min(count * size(), 0x1p62)); }

std::string SizeUnit::shown(int64_t bytes) const {
  const auto exact = static_cast<double>(bytes);
  if (power_ == 0) return format_bytes(exact);
  // A size that was typed keeps its unit and its digits. Any other gets about three digits.
  const double steps = power_ > kMega ? 1000 : 10;
  const bool is_round = bytes > 0 && std::abs(std::round(exact / size() * steps) / steps * size() - exact) < 1;
  int power = power_;
  if (!is_round && (power < kMega || exact < size() / 10)) {
    power = 0;
    while (power < 4 && exact >= std::pow(base_, power + 1)) ++power;
  }
  const double count = exact / std::pow(base_, power);
  const int decimals = is_round ? 3 : std::clamp(2 - static_cast<int>(std::log10(std::max(count, 1.0))), 0, 2);
  const std::string_view prefixes = base_ == 1000 ? "kMGT" : "KMGT";
  if (power == 0) return concat(bytes, " B");
  return concat(with_decimals(count, decimals), " ", prefixes[power - 1], base_ == 1000 ? "B" : "iB");
}

int64_t SizeUnit::rounded_up(int64_t bytes) const {
  const SizeUnit unit = for_advice();
  const double steps = unit.power_ == kMega ? 1 : 100;
  return std::max(bytes, unit.bytes(std::ceil(static_cast<double>(bytes) / unit.size() * steps) / steps));
}

std::string SizeUnit::typed(int64_t bytes) const {
  const SizeUnit unit = for_advice();
  return with_decimals(static_cast<double>(bytes) / unit.size(), 2) + unit.suffix_;
}

SizeUnit SizeUnit::for_advice() const { return power_ >= kMega ? *this : *named(base_ == 1000 ? "MB" : "MiB"); }

double SizeUnit::size() const { return std::pow(base_, power_); }

}  // namespace mutoscope
