#pragma once

#include <nlohmann/json_fwd.hpp>
#include <ostream>

#include "core/size_unit.h"
#include "mutoscope/pipeline.h"

// A dry run opens with these answers: how much to download, whether the job fits, and how long it will take.
namespace mutoscope::cli {

void print_answers(std::ostream& out, const Report& report, const SizeUnit& unit);
nlohmann::ordered_json answers_of(const Report& report);

}  // namespace mutoscope::cli
