#include "batch/swept_loras.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <ranges>
#include <set>

#include "core/text.h"
#include "mutoscope/error.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

// A LoraUse is an entry of the request's list, or a tag in its prompt.
struct LoraUse {
  Lora lora;
  std::optional<size_t> index;  // This is its place in the list.
  size_t start = 0;             // A tag's strength, with its colon, is this range of the prompt.
  size_t end = 0;
};

// The range of the prompt is a tag's name, and then any strength and limits, each after a colon.
LoraUse tag_use(std::string_view prompt, size_t start, size_t end) {
  const auto stripped = [&](size_t from, size_t to) {
    return std::string(unicode::strip(prompt.substr(from, to - from), true, true));
  };
  LoraUse use{.start = end, .end = end};
  size_t name_end = end;
  while (true) {
    const size_t colon = prompt.rfind(':', name_end - 1);
    if (colon < start) break;
    const std::string part = stripped(colon + 1, name_end);
    if (use.start == end && strengths_spelled(part)) {
      use = {.start = colon, .end = name_end};
    } else if (part.find('=') == std::string::npos) {
      break;
    }
    name_end = colon;
  }
  use.lora.path = stripped(start, name_end);
  return use;
}

std::vector<LoraUse> lora_uses_in(const Request& request) {
  constexpr std::string_view kOpening = "<lora:";
  constexpr std::string_view kHighNoise = "|high_noise|";
  std::vector<LoraUse> uses;
  uses.reserve(request.loras.size());
  for (size_t i = 0; i < request.loras.size(); ++i) uses.push_back({request.loras[i], i});
  const std::string_view prompt = request.prompt;
  for (size_t start = prompt.find(kOpening); start != std::string::npos; start = prompt.find(kOpening, start)) {
    start += kOpening.size();
    const bool is_high = prompt.substr(start).starts_with(kHighNoise);
    if (is_high) start += kHighNoise.size();
    const size_t end = prompt.find('>', start);
    if (end == std::string::npos) break;
    LoraUse& use = uses.emplace_back(tag_use(prompt, start, end));
    use.lora.experts = is_high ? Experts::high_noise : Experts::low_noise;
    start = end;
  }
  return uses;
}

std::string short_name_of(const Lora& lora) {
  if (!lora.name.empty()) return lora.name;
  const std::filesystem::path file = (std::filesystem::path(lora.path) / "").parent_path().filename();
  return file.extension() == ".safetensors" ? file.stem() : file;
}

bool is_called(const Lora& lora, const std::string& name) {
  const std::filesystem::path path(lora.path);
  return name == short_name_of(lora) || name == lora.path || name == path.filename() || name == path.stem();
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
  for (const LoraUse& use : uses) names += concat(names.empty() ? "" : ", ", quote(short_name_of(use.lora)));
  return names;
}

}  // namespace

SweptLora lora_called(const std::string& name) {
  const bool has_prefix = ascii_lowercase(name).starts_with("lora:") || name.starts_with("lora.");
  return {has_prefix ? name.substr(5) : name};
}

std::optional<std::vector<double>> strengths_spelled(const std::string& text) {
  std::vector<double> strengths;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('/', start), text.size());
    if (text[start] == '+') ++start;
    const auto [last, error] = std::from_chars(text.data() + start, text.data() + end, strengths.emplace_back());
    if (error != std::errc() || last != text.data() + end || !std::isfinite(strengths.back())) return std::nullopt;
    start = end + 1;
  }
  return strengths;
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
  for (const LoraUse& use : uses) names.insert(short_name_of(use.lora));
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
