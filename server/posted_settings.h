#pragma once

#include <functional>

#include "adapters.h"
#include "video.h"

// These functions read the settings among a job's fields. A mistake throws a Refusal that blames its field.
namespace mutoscope::server {

// `values` may have settings, `size`, `save_every`, `loras`, and the names of the served networks. The result's LoRAs
// have their listed names and their paths.
Changes read_changes(const ordered_json& values, const Config& config, const AdapterList& list);

// The field `seconds` is taken out of `values`.
std::optional<double> take_seconds(ordered_json& values);

// An InputError from `read` becomes a Refusal that blames `field`.
void as_field(const std::string& field, const std::function<void()>& read);
std::string string_in(const std::string& field, const ordered_json& value);

}  // namespace mutoscope::server
