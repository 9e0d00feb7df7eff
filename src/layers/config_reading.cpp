#include "layers/config_reading.h"

#include "core/text.h"

namespace mutoscope {

void require_class(const Json& config, std::string_view wanted) {
  if (const std::string found = config["_class_name"].string_or(std::string(wanted)); found != wanted) {
    config["_class_name"].refuse(concat("is ", quote(found), ", not ", wanted, ". This part belongs to another model"));
  }
}

void require_size(const Json& size, int64_t wanted) {
  if (size.dimension_or(wanted) != wanted) size.refuse(concat("must be ", wanted));
}

Shape small_numbers(const Json& list, Shape fallback) {
  if (!list) return fallback;
  Shape numbers;
  for (const Json& item : list.items()) numbers.push_back(item.integer(1, 64));
  return numbers;
}

}  // namespace mutoscope
