#include <algorithm>
#include <filesystem>

#include "adapters/baked_folder.h"
#include "adapters/tools.h"
#include "core/text.h"
#include "formats/compressed.h"
#include "formats/torch_file.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

// The experts share the text networks, so a file that is given for each of them changes those once.
bool repeats_text_layers(const WeightedAdapter& one, NetworkKind kind, const std::vector<WeightedAdapter>& adapters,
                         const std::vector<ModelMatch>& matches) {
  for (size_t i = 0; i < adapters.size() && one.aim == NetworkKind::low_noise; ++i) {
    if (adapters[i].aim == NetworkKind::high_noise && adapters[i].adapter.files == one.adapter.files &&
        matches[i].networks.contains(kind))
      return true;
  }
  return false;
}

// The patches on each source that has any.
std::map<size_t, Baker::Patches> patches_of(const BaseModel& model, const std::vector<WeightedAdapter>& adapters,
                                            const std::vector<ModelMatch>& matches) {
  std::map<size_t, Baker::Patches> all;
  for (size_t i = 0; i < adapters.size(); ++i) {
    for (const auto& [kind, match] : matches[i].networks) {
      if (adapters[i].strength == 0 ||
          (!is_a_transformer(kind) && repeats_text_layers(adapters[i], kind, adapters, matches)))
        continue;
      const BaseModel::Network& network = *model.find(kind);
      for (const auto& [tensor, patches] : match.patches) {
        if (!network.stored_names.empty() && !network.stored_names.contains(tensor))
          throw InputError(concat(model.name, ": holds ", quote(tensor), " in a form that can't be baked"));
        const std::string& name = network.stored_names.empty() ? tensor : network.stored_names.at(tensor);
        for (const Patch& patch : patches) all[network.source][name].push_back({&patch, adapters[i].strength});
      }
    }
  }
  return all;
}

void refuse_one_file(const BaseModel& model, const Bakers& bakers) {
  std::vector<std::string> names;
  for (const auto& [index, baker] : bakers) names.push_back(model.sources[index].checkpoint.name);
  const bool are_experts = bakers.contains(0) && bakers.contains(1) && model.find(NetworkKind::high_noise) != nullptr;
  throw InputError(concat(model.name, are_experts ? ": has two transformers. Name one's folder, or bake to a folder"
                                                  : concat(": the LoRAs change ", first_few(names),
                                                           ", which one file can't replace. Bake to a folder")));
}

}  // namespace

ToolResult bake(Ops& ops, const BaseModel& model, const std::vector<WeightedAdapter>& adapters,
                const ToolOptions& options) {
  if (const std::string ending = fs::path(options.output).extension();
      std::ranges::count(kTorchEndings, ending) > 0 || ending == kCompressedEnding)
    throw InputError(options.output + ": a baked model is written as safetensors. End its name in .safetensors");
  ModelMatcher matcher = model.matcher(options.known_names);
  std::vector<ModelMatch> matches;
  matches.reserve(adapters.size());
  // One at strength 0 is checked like any other, but grows no tensor.
  for (const auto& [adapter, strength, aim] : adapters)
    matches.push_back(strength == 0 ? ModelMatcher(matcher).match(adapter, aim) : matcher.match(adapter, aim));
  report_unmatched(adapters, matches, options);

  // A folder's other networks are copied as they are. If nothing changes, the transformers are still written.
  std::map<size_t, Baker::Patches> patches = patches_of(model, adapters, matches);
  for (const bool is_unchanged = patches.empty(); const BaseModel::Network& network : model.networks) {
    if (is_unchanged && is_a_transformer(network.kind)) patches[network.source];
  }
  std::vector<File> adapter_files(adapters.size());
  std::ranges::transform(adapters, adapter_files.begin(),
                         [](const WeightedAdapter& one) { return one.adapter.source; });
  Bakers bakers;
  ToolResult result;
  int64_t widened = 0;
  for (auto& [index, own] : patches) {
    const Baker& baker =
        bakers.try_emplace(index, ops, model.sources[index].checkpoint, std::move(own), adapter_files, options.threads)
            .first->second;
    result.layers += baker.changed_count();
    result.tensors += baker.tensor_count();
    widened += baker.widened_count();
  }

  if (model.folder && !options.output.ends_with(".safetensors")) {
    write_baked_folder(ops, model, *model.folder, bakers, options);
  } else {
    if (bakers.size() > 1) refuse_one_file(model, bakers);
    const auto& [index, baker] = *bakers.begin();
    check_writable(options.output, baker.bytes(), files_of(adapters, model));
    baker.write("", options.output);
    if (index > 0) options.note(concat(options.output, " takes the place of ", model.sources[index].checkpoint.name));
  }
  if (widened > 0)
    options.note(concat("quantised tensors would lose much of the change, so ", widened, " are widened to f16"));
  return result;
}

}  // namespace mutoscope
