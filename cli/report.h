#pragma once

#include <nlohmann/json_fwd.hpp>
#include <ostream>

#include "commands.h"

namespace mutoscope::cli {

// The object is printed as one line on stdout.
void print_json(const nlohmann::ordered_json& object);

nlohmann::ordered_json stages_of(const Report::Seconds& seconds);
// The result has the device, the plan, the times and the memory.
nlohmann::ordered_json costs_of(const Report& report);
nlohmann::ordered_json report_as_json(const Arguments& arguments, const Report& report);
void print_plan(std::ostream& out, const Arguments& arguments, const Report& report);
// `print_needs` prints the device and the plan, without the video's settings that `print_plan` adds.
void print_needs(std::ostream& out, const Report& report, const SizeUnit& unit);
void print_profile(std::ostream& out, const Arguments& arguments, const Report& report);

}  // namespace mutoscope::cli
