#include "settings/lora_changes.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <functional>
#include <iterator>
#include <tuple>
#include <utility>

#include "formats/paths.h"
#include "formats/torch_file.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

// The range of the prompt is a tag's name, and then any strength and limits, each after a colon.
LoraTag tag_between(std::string_view prompt, size_t start, size_t end) {
  const auto stripped = [&](size_t from, size_t to) {
    return std::string(unicode::strip(prompt.substr(from, to - from), true, true));
  };
  LoraTag tag{.start = end, .end = end};
  size_t name_end = end;
  while (true) {
    const size_t colon = prompt.rfind(':', name_end - 1);
    if (colon < start) break;
    const std::string part = stripped(colon + 1, name_end);
    if (tag.start == end && strengths_spelled(part)) {
      tag = {.start = colon, .end = name_end};
    } else if (part.find('=') == std::string::npos) {
      break;
    }
    name_end = colon;
  }
  tag.lora.path = stripped(start, name_end);
  return tag;
}

bool is_on_disk(const std::string& path) { return is_file(path) || is_folder(path); }

// Many trainers give every LoRA the same name, so two files on the disk must be one file.
bool is_same_lora(const Lora& given, const Lora& known) {
  std::error_code error;
  if (known.path.find('/') != std::string::npos && is_on_disk(known.path) && is_on_disk(given.path))
    return std::filesystem::equivalent(given.path, known.path, error);
  return short_name_of(given.path) == short_name_of(known.path);
}

// A LoRA that is given for no particular expert or stage changes each use of its file.
bool changes_use(const Lora& given, const Lora& known) {
  return is_same_lora(given, known) && given.from_frame == known.from_frame &&
         (given.experts == Experts::both || known.experts == Experts::both || given.experts == known.experts) &&
         (given.stages == Stages::both || known.stages == Stages::both || given.stages == known.stages);
}

bool has_limits(const Lora& lora) { return !lora.blocks.empty() || !lora.layers.empty(); }
bool have_same_limits(const Lora& a, const Lora& b) { return a.blocks == b.blocks && a.layers == b.layers; }

// A bare name stands for the file that the job has already.
Lora with_file_of(const Lora& known, Lora given) {
  if (given.path.find('/') == std::string::npos && !is_on_disk(given.path))
    std::tie(given.path, given.name, given.fingerprint) = std::tie(known.path, known.name, known.fingerprint);
  return given;
}

Lora changed_use(Lora given, const Lora& known) {
  if (given.experts == Experts::both) given.experts = known.experts;
  if (given.stages == Stages::both) given.stages = known.stages;
  if (!has_limits(given)) std::tie(given.blocks, given.layers) = std::tie(known.blocks, known.layers);
  return with_file_of(known, std::move(given));
}

// A KnownUse is one of the LoRAs that a job had. Once it is changed, it has what it became, which may be nothing.
struct KnownUse {
  Lora lora;
  std::optional<std::vector<Lora>> became;
};

// If `is_better` holds for any of `uses`, only those stay.
template <typename Test>
void prefer(std::vector<KnownUse*>& uses, const Test& is_better) {
  if (std::ranges::any_of(uses, is_better)) std::erase_if(uses, std::not_fn(is_better));
}

// The result is false if `given` changes none of `uses`.
bool change_uses(std::vector<KnownUse>& uses, const Lora& given) {
  std::vector<KnownUse*> meant;
  for (KnownUse& use : uses) {
    if (!use.became && changes_use(given, use.lora)) meant.push_back(&use);
  }
  prefer(meant, [&given](const KnownUse* use) { return use->lora.path == given.path; });
  if (has_limits(given)) prefer(meant, [&given](const KnownUse* use) { return have_same_limits(given, use->lora); });
  std::vector<Lora> made;
  for (KnownUse* use : meant) {
    const Lora lora = changed_use(given, use->lora);
    const auto is_alike = [&lora](const Lora& other) {
      return other.path == lora.path && other.fingerprint == lora.fingerprint && other.experts == lora.experts &&
             other.stages == lora.stages && have_same_limits(other, lora);
    };
    // Several uses may turn into the same one, which must count only once.
    use->became = std::ranges::any_of(made, is_alike) ? std::vector<Lora>() : std::vector{lora};
    made.push_back(lora);
  }
  return !made.empty();
}

template <typename Choice>
void split_uses(const Lora& given, Choice Lora::* field, Choice first, Choice second, std::vector<Lora>& loras) {
  std::vector<Lora> split;
  for (const Lora& lora : loras) {
    split.push_back(lora);
    if (lora.*field != Choice::both || !changes_use(given, lora)) continue;
    split.back().*field = first;
    split.emplace_back(lora).*field = second;
  }
  loras = std::move(split);
}

}  // namespace

std::string short_name_of(const std::string& path) {
  // ComfyUI on Windows writes its names with backslashes.
  const std::string rest = path.substr(path.rfind('\\') + 1);
  const std::filesystem::path file = (std::filesystem::path(rest) / "").parent_path().filename();
  const std::string ending = file.extension();
  return ending == ".safetensors" || std::ranges::count(kTorchEndings, ending) > 0 ? file.stem() : file;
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

std::vector<LoraTag> lora_tags_in(std::string_view prompt) {
  constexpr std::string_view kTagOpening = "<lora:";
  constexpr std::string_view kHighNoise = "|high_noise|";
  std::vector<LoraTag> tags;
  for (size_t start = prompt.find(kTagOpening); start != std::string::npos; start = prompt.find(kTagOpening, start)) {
    start += kTagOpening.size();
    const bool is_high = prompt.substr(start).starts_with(kHighNoise);
    if (is_high) start += kHighNoise.size();
    const size_t end = prompt.find('>', start);
    if (end == std::string::npos) break;
    tags.emplace_back(tag_between(prompt, start, end)).lora.experts =
        is_high ? Experts::high_noise : Experts::low_noise;
    start = end;
  }
  return tags;
}

void change_loras(std::vector<Lora>& loras, const std::vector<Lora>& given) {
  std::vector<KnownUse> uses;
  uses.reserve(loras.size());
  for (const Lora& lora : loras) uses.push_back({lora});
  std::vector<Lora> added;
  for (const Lora& lora : given) {
    if (change_uses(uses, lora)) continue;
    const auto known = std::ranges::find_if(loras, [&lora](const Lora& other) { return is_same_lora(lora, other); });
    added.push_back(known == loras.end() ? lora : with_file_of(*known, lora));
  }
  loras.clear();
  for (const KnownUse& use : uses)
    std::ranges::copy(use.became.value_or(std::vector{use.lora}), std::back_inserter(loras));
  loras.insert(loras.end(), added.begin(), added.end());
}

void drop_tagged_loras(std::vector<Lora>& loras, std::string_view prompt) {
  for (const LoraTag& tag : lora_tags_in(prompt))
    std::erase_if(loras, [&tag](const Lora& known) { return changes_use(tag.lora, known); });
}

void split_loras_for(const Lora& given, bool has_two_experts, std::vector<Lora>& loras) {
  if (has_two_experts && given.experts != Experts::both)
    split_uses(given, &Lora::experts, Experts::high_noise, Experts::low_noise, loras);
  if (given.stages == Stages::second) split_uses(given, &Lora::stages, Stages::first, Stages::second, loras);
}

}  // namespace mutoscope
