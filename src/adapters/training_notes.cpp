#include "adapters/training_notes.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "adapters/stated_scale.h"
#include "core/text.h"
#include "formats/json.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr auto kRankKeys = std::to_array<std::string_view>({"r", "rank", "lora_rank", "network_dim", "ss_network_dim"});
// These describe the file, and ai-toolkit's own merge takes the first file's.
constexpr auto kFileKeys = std::to_array<std::string_view>({"version", "format", "ss_base_model_version", "software"});
// kohya's counts of each tag in each folder of the data set, from which user interfaces suggest trigger words.
constexpr std::string_view kTagsKey = "ss_tag_frequency";

// Null if it is no object.
nlohmann::json object_in(const std::string& text) try {
  // Json refuses nesting that is deep enough to exhaust the stack.
  return Json::parse(text, "").is_object() ? nlohmann::json::parse(text) : nlohmann::json();
} catch (const InputError&) {
  return {};
}

// Returns false if the entry is of no kind that can be joined.
bool join(const std::string& key, const std::string& value, std::string& kept) {
  if (key == kTagsKey) {
    nlohmann::json tags = object_in(value);
    const nlohmann::json earlier = object_in(kept);
    if (tags.is_null() || earlier.is_null()) return false;
    tags.update(earlier, true);
    kept = tags.dump();
    return true;
  }
  if (ascii_lowercase(key).find("trigger") == std::string::npos) return false;
  if (kept.starts_with('[') && kept.ends_with(']') && value.starts_with('[') && kept != "[]" && value != "[]") {
    kept = concat(kept.substr(0, kept.size() - 1), ", ", value.substr(1));
  } else if (concat(", ", kept, ", ").find(concat(", ", value, ", ")) == std::string::npos) {
    kept += ", " + value;
  }
  return true;
}

void add_note(const std::string& key, const std::string& value, Metadata& notes) {
  std::string& kept = notes.try_emplace(key, value).first->second;
  if (kept.empty()) kept = value;
  if (kept == value || value.empty() || std::ranges::count(kFileKeys, key) > 0 || join(key, value, kept)) return;
  int64_t number = 2;
  while (notes.try_emplace(concat(key, ".", number), value).first->second != value) ++number;
}

}  // namespace

Metadata converted_notes(const AdapterFile& adapter) {
  Metadata notes = adapter.metadata;
  std::erase_if(notes, [](const auto& entry) {
    const std::string& key = entry.first;
    return key.starts_with("sshs_") || key == "modelspec.hash_sha256" || key == "ss_network_alpha" ||
           states_a_scale(key);
  });
  return notes;
}

Metadata merged_notes(const std::vector<const AdapterFile*>& adapters) {
  Metadata notes;
  for (const AdapterFile* adapter : adapters) {
    for (const auto& [key, value] : converted_notes(*adapter)) {
      if (std::ranges::count(kRankKeys, key) == 0) add_note(key, value, notes);
    }
  }
  return notes;
}

}  // namespace mutoscope
