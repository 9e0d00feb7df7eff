#include "settings/loras.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <set>

#include "core/nearest.h"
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
constexpr int64_t kMostBlocks = 1000;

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

std::vector<std::string> items_in(std::string_view text) {
  std::vector<std::string> items;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    if (const std::string_view item = trimmed(text.substr(start, end - start)); !item.empty()) items.emplace_back(item);
    start = end + 1;
  }
  return items;
}

// `text` is a list such as 0-9,20.
std::vector<int64_t> blocks_in(std::string_view text) {
  const auto refuse = [text] {
    throw InputError(concat("a LoRA's blocks ", quote(text), " are not numbers under ", kMostBlocks,
                            " or rising ranges of them. Write them as in blocks=0-9,20"));
  };
  const auto block_in = [&refuse](std::string_view digits) {
    int64_t block = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), block);
    if (error != std::errc() || end != digits.end() || block < 0 || block >= kMostBlocks) refuse();
    return block;
  };
  std::vector<char> is_listed(kMostBlocks);
  for (const std::string_view item : items_in(text)) {
    const size_t dash = item.find('-');
    const int64_t first = block_in(trimmed(item.substr(0, dash)));
    const int64_t last = dash == std::string_view::npos ? first : block_in(trimmed(item.substr(dash + 1)));
    if (last < first) refuse();
    std::fill(is_listed.begin() + first, is_listed.begin() + last + 1, 1);
  }
  std::vector<int64_t> blocks;
  for (int64_t block = 0; block < kMostBlocks; ++block) {
    if (is_listed[block] != 0) blocks.push_back(block);
  }
  if (blocks.empty()) refuse();
  return blocks;
}

std::vector<std::string> layers_in(std::string_view text) {
  std::vector<std::string> layers = items_in(text);
  if (layers.empty()) throw InputError("a LoRA's list of layers is empty. Write it as in layers=attn,ffn");
  return layers;
}

// Each :blocks=... and :layers=... at the end of `text` moves to `lora`, until what is left names a file.
std::string_view without_limits(std::string_view text, const LoraFinder& find, Lora& lora) {
  for (size_t colon = text.rfind(':'); colon != std::string_view::npos; colon = text.rfind(':')) {
    const size_t equals = text.find('=', colon);
    if (equals == std::string_view::npos || !find(text).empty()) break;
    const std::string_view key = trimmed(text.substr(colon + 1, equals - colon - 1));
    if (key != "blocks" && key != "layers") {
      throw InputError(concat(quote(text), " is no file, and ", quote(key), " is not a limit on a LoRA",
                              did_you_mean(key, {"blocks", "layers"}), "Write FILE:0.8:blocks=0-9:layers=attn"));
    }
    if (key == "blocks" ? !lora.blocks.empty() : !lora.layers.empty())
      throw InputError(concat("a LoRA has ", key, "= twice. Give one list, with commas"));
    if (key == "blocks") lora.blocks = blocks_in(text.substr(equals + 1));
    if (key == "layers") lora.layers = layers_in(text.substr(equals + 1));
    text = text.substr(0, colon);
  }
  return text;
}

// ai-toolkit's list takes a limit as on the command line, or as a list.
std::string limit_text_of(const Json& limit) {
  if (limit.is_string()) return limit.string();
  std::string text;
  for (const Json& item : limit.items())
    text += concat(text.empty() ? "" : ",", item.is_string() ? item.string() : concat(item.integer(0, INT32_MAX)));
  return text;
}

// `tag` is the text between "<lora:" and ">".
Lora resolve_tag(std::string_view tag, const LoraFinder& find, std::string_view unknown) {
  constexpr std::string_view kHighNoise = "|high_noise|";
  const bool high = tag.starts_with(kHighNoise);
  if (high) tag.remove_prefix(kHighNoise.size());
  Lora lora{.experts = high ? Experts::high_noise : Experts::low_noise};
  const LoraFinder find_trimmed = [&find](std::string_view name) { return find(trimmed(name)); };
  tag = without_limits(tag, find_trimmed, lora);
  lora.path = find_trimmed(tag);
  if (!lora.path.empty()) return lora;
  const size_t colon = tag.rfind(':');
  const std::string_view name = without_limits(tag.substr(0, colon), find_trimmed, lora);
  lora.path = find_trimmed(name);
  if (lora.path.empty()) throw InputError(concat("the prompt names the LoRA ", quote(name), ", which ", unknown));
  lora.strengths = strengths_in(lora.path, tag.substr(colon + 1));
  return lora;
}

}  // namespace

Lora parse_lora(const std::string& typed, Lora lora) {
  const LoraFinder find = [](std::string_view path) { return std::string(exists(std::string(path)) ? path : ""); };
  const std::string text(without_limits(typed, find, lora));
  lora.path = text;
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || exists(text)) return lora;
  const std::string path(without_limits(std::string_view(text).substr(0, colon), find, lora));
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
    if (entry["blocks"]) loras.back().blocks = blocks_in(limit_text_of(entry["blocks"]));
    if (entry["layers"]) loras.back().layers = layers_in(limit_text_of(entry["layers"]));
  }
  return loras;
}

std::string find_lora_in(const std::string& folder, std::string_view name) {
  std::string path = std::filesystem::path(folder) / name;
  if (name.empty() || folder.empty()) return "";
  if (exists(path + ".safetensors")) return path + ".safetensors";
  if (exists(path)) return path;
  for (const std::string_view ending : kTorchEndings) {
    if (exists(concat(path, ending))) return concat(path, ending);
  }
  return "";
}

std::vector<Lora> take_lora_tags(std::string& prompt, const std::string& folder) {
  return take_lora_tags(
      prompt, [&folder](std::string_view name) { return find_lora_in(folder, name); },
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
      // Different parts of one file may start together.
      const bool is_another_part = loras[i].blocks != lora.blocks || loras[i].layers != lora.layers;
      if (is_another_part && loras[i].from_frame == from_frame) continue;
      bindings[i].until_frame = bindings[i].until_frame.value_or(*from_frame);
    }
    if (!adapter) adapter = add(lora);
    bindings.push_back(
        {*adapter, lora.strengths, lora.experts, lora.stages, from_frame.value_or(0), {}, lora.blocks, lora.layers});
  }
  return bindings;
}

}  // namespace mutoscope
