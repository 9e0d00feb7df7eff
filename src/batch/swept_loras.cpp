#include "batch/swept_loras.h"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>

#include "core/text.h"
#include "mutoscope/error.h"
#include "settings/lora_changes.h"

namespace mutoscope {
namespace {

// A LoraUse is an entry of the request's list, or a tag in its prompt.
struct LoraUse {
  Lora lora;
  std::optional<size_t> index;  // This is its place in the list.
  size_t start = 0;             // A tag's strength, with its colon, is this range of the prompt.
  size_t end = 0;
};

std::vector<LoraUse> lora_uses_in(const Request& request) {
  std::vector<LoraUse> uses;
  uses.reserve(request.loras.size());
  for (size_t i = 0; i < request.loras.size(); ++i) uses.push_back({request.loras[i], i});
  for (const LoraTag& tag : lora_tags_in(request.prompt)) uses.push_back({tag.lora, std::nullopt, tag.start, tag.end});
  return uses;
}

std::string shown_name_of(const Lora& lora) { return lora.name.empty() ? short_name_of(lora.path) : lora.name; }

bool is_called(const Lora& lora, const std::string& name) {
  const std::filesystem::path path(lora.path);
  return name == shown_name_of(lora) || name == lora.path || name == path.filename() || name == path.stem();
}

std::vector<LoraUse> uses_meant(const Request& request, const SweptLora& swept) {
  std::vector<LoraUse> uses = lora_uses_in(request);
  const auto has_name = [&swept](const LoraUse& use) { return is_called(use.lora, swept.name); };
  const bool takes_any = swept.name.empty() || (swept.name == "all" && std::ranges::none_of(uses, has_name));
  const Lora& kind = swept.kind;
  std::erase_if(uses, [&](const LoraUse& use) {
    return (!takes_any && !has_name(use)) || (kind.experts != Experts::both && kind.experts != use.lora.experts) ||
           (kind.stages != Stages::both && kind.stages != use.lora.stages) || (kind.from_frame && !use.lora.from_frame);
  });
  return uses;
}

std::string lora_names_in(const std::vector<LoraUse>& uses) {
  std::string names;
  for (const LoraUse& use : uses) names += concat(names.empty() ? "" : ", ", quote(shown_name_of(use.lora)));
  return names;
}

}  // namespace

SweptLora lora_called(const std::string& name) {
  const bool has_prefix = ascii_lowercase(name).starts_with("lora:") || name.starts_with("lora.");
  return {has_prefix ? name.substr(5) : name};
}

bool has_lora(const Request& request, const SweptLora& swept) { return !uses_meant(request, swept).empty(); }

void set_strengths(Request& request, const SweptLora& swept, const std::string& text) {
  const std::vector<LoraUse> uses = uses_meant(request, swept);
  if (uses.empty()) {
    const std::string others = lora_names_in(lora_uses_in(request));
    throw InputError(concat("a sweep is of the strength of ", swept.name.empty() ? "a LoRA" : quote(swept.name),
                            ", but the job has no such LoRA. ",
                            others.empty() ? "Add the LoRA to the job" : "It has " + others));
  }
  std::set<std::string> names;
  for (const LoraUse& use : uses) names.insert(shown_name_of(use.lora));
  if (swept.name.empty() && names.size() > 1) {
    throw InputError(concat("the job has the LoRAs ", lora_names_in(uses),
                            ". Name the one to sweep, as in lora:", *names.begin(), ", or sweep lora:all"));
  }
  // Later tags change first, so that the earlier ones stay where they are.
  for (const LoraUse& use : std::views::reverse(uses)) {
    if (use.index) {
      request.loras[*use.index].strengths = *strengths_spelled(text);
    } else {
      request.prompt.replace(use.start, use.end - use.start, ":" + text);
    }
  }
}

}  // namespace mutoscope
