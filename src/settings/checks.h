#pragma once

#include <optional>
#include <string>
#include <vector>
#include "settings/message.h"
#include "settings/table.h"

// These checks on a request need no model.
namespace mutoscope {

// `what` names the value in the error, and may be any argument that `message` takes.
template <typename Number, typename What>
Number within(const What& what, Number value, Number least, Number most) {
  if (value >= least && value <= most) return value;  // This is false for NaN.
  throw InputError(message(what, " is ", value, ", but must be from ", least, " to ", most));
}

template <typename Value>
Value either(const std::optional<Value>& chosen, const std::optional<Value>& fallback) {
  return chosen.value_or(fallback.value_or(Value()));
}

// A value that its row does not allow is refused. In the result, each choice has its main name, and a -1 that means the
// default is unset.
Request checked(Request request);

// A setting is set if the request's value differs from the default.
bool is_set(const Setting& setting, const Request& request);

// The result holds the paths of the files that the request's settings name.
std::vector<std::string> files_named_by(const Request& request);

// The result reads like "crop, pad or stretch".
std::string listed_with_or(const std::vector<std::string_view>& names);
std::string names_of(const std::vector<Choice>& choices);
// The result reads like "'eular' is unknown. Did you mean euler? Use euler or unipc".
std::string unknown_choice(std::string_view typed, const std::vector<Choice>& choices);

}  // namespace mutoscope
