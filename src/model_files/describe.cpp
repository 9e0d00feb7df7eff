#include "model_files/describe.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <iomanip>

#include "adapters/adapter_file.h"
#include "adapters/peft_config.h"
#include "core/text.h"
#include "formats/compressed.h"
#include "formats/gguf.h"
#include "formats/paths.h"
#include "formats/torch_file.h"
#include "model_files/component.h"
#include "model_files/demo.h"
#include "model_files/tensors.h"
#include "mutoscope/error.h"
#include "text/tokenizer.h"

namespace mutoscope {
namespace {

using parts::Component;
using parts::Contents;

// The result reads like "1.42B".
std::string short_count(double count) {
  for (const auto& [unit, letter] : {std::pair(1e9, "B"), {1e6, "M"}, {1e3, "K"}}) {
    if (count >= unit * 0.9995) return concat(std::setprecision(count < 999 * unit ? 3 : 6), count / unit, letter);
  }
  return concat(count);
}

// The result reads like "1.42B parameters in bf16 and f32, 2.8 GB", with the commonest type first.
std::string storage_of(const Checkpoint& weights) {
  std::map<std::string, double> by_type;
  double parameters = 0;
  double bytes = 0;
  for (const auto& [name, tensor] : weights.tensors) {
    by_type[tensor.format_name()] += static_cast<double>(element_count(tensor.shape));
    parameters += static_cast<double>(element_count(tensor.shape));
    bytes += static_cast<double>(tensor.bytes() +
                                 (tensor.scales && tensor.scales->groups ? tensor.scales->groups->bytes() : 0));
  }
  std::vector<std::pair<std::string_view, double>> types(by_type.begin(), by_type.end());
  std::ranges::stable_sort(types, std::greater(), [](const auto& type) { return type.second; });
  std::string text = short_count(parameters) + " parameters";
  for (size_t i = 0; i < types.size(); ++i) {
    const char* joint = i + 1 == types.size() ? " and " : ", ";
    text += concat(i == 0 ? " in " : joint, types[i].first);
  }
  return concat(text, ", ", format_bytes(bytes));
}

std::string line_of(const Component& component) {
  const auto sizes = component.format->sizes;
  return concat(component.title(), ": ", sizes == nullptr ? "" : sizes(component.weights) + "; ",
                storage_of(component.weights));
}

// The layers are counted this way for a network that has no NetworkFormat.
std::string layers_in(const Contents& contents) {
  for (const std::string_view layers : {std::string_view("model.layers"), {"blk"}, contents.other().layers}) {
    if (const int64_t count = parts::count_of(contents.whole, std::string(layers)); count > 0)
      return concat(count, " layers; ");
  }
  return "";
}

std::vector<std::string> lines_of(const Contents& contents) {
  std::vector<std::string> lines;
  std::ranges::transform(contents.components, std::back_inserter(lines), line_of);
  if (lines.empty()) lines.push_back(concat(contents.title(), ": ", layers_in(contents), storage_of(contents.whole)));
  if (Tokenizer::is_in(contents.whole)) lines.emplace_back("a tokenizer");
  return lines;
}

std::string listing(const std::string& path, std::string_view kind, const std::vector<std::string>& lines,
                    std::string_view flag) {
  std::string text = concat(path, ": ", kind, "\n");
  for (const std::string& line : lines) text += concat("  ", line, "\n");
  return flag.empty() ? text : concat(text, "It goes to ", flag, ".\n");
}

std::string describe_adapter(const std::string& path, const std::stop_token& stop) {
  const AdapterFile adapter = read_adapter(path, {.stop = stop});
  std::map<std::string_view, int64_t> kinds;
  int64_t rank = 0;
  for (const Change& change : adapter.changes) {
    ++kinds[change.delta.kind_name()];
    rank = std::max(rank, change.delta.first.rank());
  }
  std::string changes;
  for (const auto& [kind, count] : kinds) changes += concat(changes.empty() ? "" : ", ", count, " x ", kind);
  return listing(
      path, "a LoRA",
      {concat(changes, rank > 0 ? concat(", of rank up to ", rank) : ""), storage_of(open_checkpoint(adapter.source))},
      "--lora, and `mutoscope lora inspect` says more");
}

std::string describe_weights(const std::string& path, Families families, const std::stop_token& stop) {
  const Contents contents = Contents::read(path, families);
  if (contents.flag() == "--lora") return describe_adapter(path, stop);
  std::vector<std::string> lines = lines_of(contents);
  if (contents.flag() != "--diffusion-model") return listing(path, "weights", lines, contents.flag());

  const Component& transformer = contents.components[0];
  if (transformer.format->remark != nullptr) lines.push_back(transformer.format->remark(transformer.weights));
  const bool may_be_an_expert = std::ranges::any_of(families, [&](const Family* family) {
    return family->has(*transformer.format) && family->part_for("high_noise_diffusion_model") != nullptr;
  });
  return listing(path, "weights", lines,
                 concat("-m or --diffusion-model",
                        may_be_an_expert ? ", or as a high-noise expert to --high-noise-diffusion-model" : ""));
}

// A part that can't be read gets a line with its error, so that the other parts are still described.
void add_part(std::vector<std::string>& lines, const std::string& name, const std::function<Contents()>& read) {
  try {
    for (const std::string& line : lines_of(read())) lines.push_back(concat(name, ": ", line));
  } catch (const InputError& error) {
    lines.push_back(concat(name, ": ", error.what()));
  }
}

std::string describe_diffusers_folder(const Folder& folder, Families families) {
  std::vector<std::string> lines;
  for (const std::string& name : folder.list()) {
    if (!folder.has_folder(name)) continue;
    const Folder part = folder / name;
    if (part.has("config.json")) add_part(lines, name, [&] { return Contents::read(part, families); });
    if (Tokenizer::is_in(part)) lines.push_back(name + ": a tokenizer");
  }
  const std::string kind = Json::parse(folder.open(index_name_in(folder)))["_class_name"].string();
  const bool is_known = family_of_class(kind, families) != nullptr;
  return listing(folder.path(), "a diffusers folder of the class " + quote(kind), lines, is_known ? "-m" : "");
}

// The result is empty unless the folder has an upstream layout.
std::string describe_upstream_folder(const Folder& folder, Families families) {
  for (const Family* family : families) {
    if (family->upstream_weights == nullptr) continue;
    std::vector<std::string> lines;
    for (const std::string& path : family->upstream_weights(folder)) {
      const std::string name =
          path == folder.path() ? "its own weights" : std::filesystem::path(path).filename().string();
      add_part(lines, name, [&] { return Contents::read(path, families); });
    }
    if (!lines.empty())
      return listing(folder.path(), concat("a ", family->title, " model in its upstream layout"), lines, "-m");
  }
  return "";
}

// The file's name counts too, so that a damaged file gets its own reader's error message.
bool is_weights(const File& file) {
  const auto is_its_ending = [&](std::string_view ending) { return file.name().ends_with(ending); };
  return std::ranges::any_of(std::array{".safetensors", ".gguf", ".zst", ".index.json"}, is_its_ending) ||
         std::ranges::any_of(kTorchEndings, is_its_ending) || file.contents().substr(0, 9).rfind('{') == 8 ||
         is_gguf(file) || is_torch_file(file) || is_compressed(file);
}

std::string describe_file(const File& file, Families families, const std::stop_token& stop) {
  if (is_weights(file)) return describe_weights(file.name(), families, stop);
  file.refuse_failed_download();
  if (!file.name().ends_with(".model") && !file.name().ends_with("tokenizer.json"))
    file.refuse("is not a video that Mutoscope made, a file of weights or a tokenizer");
  const Tokenizer readable(file);
  return listing(file.name(), "a tokenizer", {}, "--tokenizer");
}

}  // namespace

std::string describe_model(const std::string& path, Families families, const std::stop_token& stop) {
  if (!is_built_in(path) && !is_folder(path)) return describe_file(File::open(path), families, stop);
  const Folder folder = built_in_model(path).value_or(Folder(path));
  if (folder.has(index_name_in(folder))) return describe_diffusers_folder(folder, families);
  if (folder.has(kPeftConfig)) return describe_adapter(path, stop);
  if (std::string upstream = describe_upstream_folder(folder, families); !upstream.empty()) return upstream;
  if (Tokenizer::is_in(folder) && !folder.has("config.json")) return listing(path, "a tokenizer", {}, "--tokenizer");
  return describe_weights(path, families, stop);
}

}  // namespace mutoscope
