#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <vector>

#include "mutoscope/setup.h"

// Presets, records, saved states and the server's jobs share one form: a JSON object whose keys are the names of the
// table's rows. docs/formats.md describes it.
namespace mutoscope {

using RowNames = std::set<std::string, std::less<>>;

// Changes are the settings that a user has given, which go on top of a preset's or a record's.
struct Changes {
  Setup values;
  RowNames names;  // Only these rows of `values` count.
};

// An unknown key or a bad value throws an InputError that names it. A null counts as absent.
Changes read_form(const nlohmann::ordered_json& form);
// The result has every row that differs from its default, with whole paths, and `read_form` gives the setup back.
nlohmann::ordered_json form_of(const Setup& setup);

// A change also unsets what it would contradict in `base`, as `steps` does `sigmas`. A LoRA is added to those of
// `base`, or takes the place of one with the same name.
Setup changed(Setup base, const Changes& changes);

// Each LoRA is an object such as {"name": "ink", "strength": 0.8}. One without a `path` has its name as its path.
std::vector<Lora> read_loras(const nlohmann::ordered_json& list);
nlohmann::ordered_json written_loras(const std::vector<Lora>& loras);

}  // namespace mutoscope
