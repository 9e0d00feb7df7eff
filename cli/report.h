#pragma once

#include <nlohmann/json_fwd.hpp>
#include <ostream>

#include "commands.h"

namespace mutoscope::cli {

// One line on stdout.
void print_json(const nlohmann::ordered_json& object);

void print_report_as_json(const Arguments& arguments, const Report& report);
void print_plan(std::ostream& out, const Arguments& arguments, const Report& report);
void print_profile(std::ostream& out, const Report& report, double peak_flops);

}  // namespace mutoscope::cli
