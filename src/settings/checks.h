#pragma once

#include <optional>
#include <string>
#include <vector>
#include "settings/message.h"
#include "settings/table.h"

// The checks on a request that need no model.
namespace mutoscope {

// `what` is a part of a message.
template <typename Number, typename What>
Number within(const What& what, Number value, Number least, Number most) {
  if (value >= least && value <= most) return value;  // This is false for NaN.
  throw InputError(message(what, " is ", value, ", but must be from ", least, " to ", most));
}

template <typename Value>
Value either(const std::optional<Value>& chosen, const std::optional<Value>& fallback) {
  return chosen.value_or(fallback.value_or(Value()));
}

// Refuses a value that its row does not allow. Each choice gets its main name, and a -1 that means the default is
// unset.
Request checked(Request request);

// Whether the request has anything but the default there.
bool is_set(const Setting& setting, const Request& request);

// The paths of the files that its settings name.
std::vector<std::string> files_named_by(const Request& request);

// "crop, pad or stretch"
std::string listed_with_or(const std::vector<std::string_view>& names);
std::string names_of(const std::vector<Choice>& choices);

}  // namespace mutoscope
