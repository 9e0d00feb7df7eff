#include "settings/loras.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <set>

#include "core/text.h"
#include "formats/json.h"
#include "formats/torch_file.h"
#include "mutoscope/error.h"
#include "settings/message.h"

namespace mutoscope {
namespace {

constexpr std::string_view kOpening = "<lora:";
constexpr size_t kMostLoras = 100;
constexpr size_t kMostBindings = 1000;

bool exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

double strength_in(const std::string& adapter, std::string_view text) {
  std::string_view digits = trimmed(text);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  double strength = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), strength);
  if (error == std::errc() && end == digits.end() && std::abs(strength) <= 1e30) return strength;
  throw InputError(concat(adapter, ": the strength ", quote(text), " is not a number. Write it as in 0.8"));
}

std::vector<double> strengths_in(const std::string& adapter, std::string_view text) {
  std::vector<double> strengths;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('/', start), text.size());
    strengths.push_back(strength_in(adapter, text.substr(start, end - start)));
    start = end + 1;
  }
  return strengths;
}

std::string find_in(const std::string& folder, std::string_view name) {
  std::string path = std::filesystem::path(folder) / name;
  if (name.empty() || folder.empty()) return "";
  if (exists(path + ".safetensors")) return path + ".safetensors";
  if (exists(path)) return path;
  for (const std::string_view ending : kTorchEndings) {
    if (exists(concat(path, ending))) return concat(path, ending);
  }
  return "";
}

// `tag` is the text between "<lora:" and ">".
Lora resolve_tag(std::string_view tag, const LoraFinder& find, std::string_view unknown) {
  constexpr std::string_view kHighNoise = "|high_noise|";
  const bool high = tag.starts_with(kHighNoise);
  if (high) tag.remove_prefix(kHighNoise.size());
  Lora lora{.path = find(trimmed(tag)), .experts = high ? Experts::high_noise : Experts::low_noise};
  if (!lora.path.empty()) return lora;
  const size_t colon = tag.rfind(':');
  lora.path = find(trimmed(tag.substr(0, colon)));
  if (lora.path.empty())
    throw InputError(concat("the prompt names the LoRA ", quote(tag.substr(0, colon)), ", which ", unknown));
  lora.strengths = strengths_in(lora.path, tag.substr(colon + 1));
  return lora;
}

}  // namespace

Lora parse_lora(const std::string& text, Lora lora) {
  lora.path = text;
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || exists(text)) return lora;
  const std::string path = text.substr(0, colon);
  const std::string_view rest = std::string_view(text).substr(colon + 1);
  // If neither path exists, a suffix that is not a strength is part of a mistyped name.
  if (!exists(path) && rest.find_first_not_of("0123456789.,/+-eE ") != std::string_view::npos) return lora;
  lora.path = path;
  lora.strengths = strengths_in(path, rest);
  return lora;
}

std::vector<Lora> parse_lora_list(const std::string& json) {
  const Json list = Json::parse(json, "--loras");
  if (list.size() == 0) list.refuse("is empty. List at least one LoRA");
  std::vector<Lora> loras;
  for (const Json& entry : list.items()) {
    const std::string path = entry["path"].string();
    const Json strength = entry["strength"];
    if (std::abs(strength.is_string() ? 0 : strength.number_or(1)) > 1e30) strength.refuse("is too large");
    loras.push_back({path, {strength.is_string() ? strength_in(path, strength.string()) : strength.number_or(1)}});
  }
  return loras;
}

std::vector<Lora> take_lora_tags(std::string& prompt, const std::string& folder) {
  return take_lora_tags(
      prompt, [&folder](std::string_view name) { return find_in(folder, name); },
      folder.empty() ? "can't be looked for. Name the folder of LoRAs in lora_model_dir"
                     : concat("is not in ", folder, ". Give its folder with --lora-model-dir"));
}

std::vector<Lora> take_lora_tags(std::string& prompt, const LoraFinder& find, std::string_view unknown) {
  std::vector<Lora> loras;
  for (size_t start = prompt.find(kOpening); start != std::string::npos; start = prompt.find(kOpening, start)) {
    if (loras.size() == kMostLoras)
      throw InputError(
          concat("the prompt has more than ", kMostLoras, " <lora:...> tags. Merge some with `mutoscope lora merge`"));
    const size_t end = prompt.find('>', start);
    if (end == std::string::npos)
      throw InputError(concat("the prompt's tag ", quote(prompt.substr(start)), " has no closing >"));
    loras.push_back(resolve_tag(std::string_view(prompt).substr(start + kOpening.size(), end - start - kOpening.size()),
                                find, unknown));
    prompt.erase(start, end + 1 - start);
  }
  return loras;
}

void refuse_stray_lora_tags(const Request& request) {
  if (request.negative_prompt.value_or("").find(kOpening) != std::string::npos) {
    throw InputError(
        "the negative prompt has a <lora:...> tag. Put it in the prompt, with a negative strength if you mean that");
  }
  for (const PromptChange& change : request.prompt_changes) {
    if (change.prompt.find(kOpening) != std::string::npos)
      throw InputError(message("a {prompt_changes} has a <lora:...> tag. Use {loras_at} for that"));
  }
}

void check_binding_count(size_t count) {
  if (count > kMostBindings)
    throw InputError(
        concat("a job can bind LoRAs at most ", kMostBindings, " times, and this one does so ", count, " times"));
}

std::vector<Binding> bindings_of(std::vector<Lora> loras, const std::function<Adapter(const Lora&)>& add) {
  check_binding_count(loras.size());
  // A file that comes again at a later frame is read only once.
  std::set<std::string> timed;
  size_t files = 0;
  for (const Lora& lora : loras) files += !lora.from_frame || timed.insert(lora.path).second ? 1 : 0;
  if (files > kMostLoras)
    throw InputError(concat("a job takes at most ", kMostLoras, " LoRAs, and this one has ", files,
                            ". Merge some with `mutoscope lora merge`"));
  std::ranges::stable_sort(loras, {}, &Lora::from_frame);
  std::vector<Binding> bindings;
  for (const Lora& lora : loras) {
    const std::optional<int64_t>& from_frame = lora.from_frame;
    std::optional<Adapter> adapter;
    for (size_t i = 0; from_frame && i < bindings.size(); ++i) {
      if (std::error_code error; !std::filesystem::equivalent(loras[i].path, lora.path, error)) continue;
      adapter = bindings[i].adapter;
      bindings[i].until_frame = bindings[i].until_frame.value_or(*from_frame);
    }
    if (!adapter) adapter = add(lora);
    bindings.push_back(
        {*adapter, lora.strengths, lora.experts, lora.stages, from_frame.value_or(0), {}, lora.blocks, lora.layers});
  }
  return bindings;
}

}  // namespace mutoscope
