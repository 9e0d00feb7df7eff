#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mutoscope {

// A SizeUnit is the unit in which a user typed a size, so that the sizes beside it can be shown in the same one.
class SizeUnit {
 public:
  // `suffix` follows the number, in any case. "G" and "GiB" are powers of two, and "GB" is a power of ten.
  static std::optional<SizeUnit> named(std::string_view suffix);

  int64_t bytes(double count) const;
  // The result reads like "11.4 GiB". Sizes under a tenth of the unit take a smaller one of the same kind.
  std::string shown(int64_t bytes) const;
  // `rounded_up` gives the next size that is easy to type, and `typed` spells such a size, as in "11.42G".
  int64_t rounded_up(int64_t bytes) const;
  std::string typed(int64_t bytes) const;

 private:
  // Advice is in megabytes if the unit is smaller than that.
  SizeUnit for_advice() const;
  double size() const;

  int base_ = 1000;
  int power_ = 0;
  std::string suffix_;
};

}  // namespace mutoscope
