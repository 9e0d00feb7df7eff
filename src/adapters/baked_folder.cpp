#include "adapters/baked_folder.h"

#include <algorithm>
#include <filesystem>

#include "adapters/match.h"
#include "core/text.h"
#include "formats/paths.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

// As in model.fp16.safetensors, pytorch_model-00001-of-00002.bin or model.safetensors.index.json.
bool is_named_as_weights(std::string_view name) {
  const auto starts = [name](std::string_view stem) {
    return name.starts_with(concat(stem, ".")) || name.starts_with(concat(stem, "-"));
  };
  const auto has = [name](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return std::ranges::any_of(std::array{"diffusion_pytorch_model", "pytorch_model", "model"}, starts) &&
         (has(".safetensors") || has(".bin"));
}

// What a model's folder holds beside the weights that are baked.
struct OtherFiles {
  struct Copy {
    Folder folder;
    fs::path name;       // within the output folder
    const Baker* baker;  // if it is the index of that one's shards

    File open() const { return folder.open(name.filename().native()); }
  };

  void list(const Folder& folder, const fs::path& within) {
    ops.check_for_stop();
    ancestors.emplace_back(folder.path());
    folders.push_back(within);
    for (const std::string& name : folder.list()) {
      if (Staging::is_its_name(name) || (model.is_only_an_index && !name.ends_with(".json"))) continue;
      const fs::path path = (folder / name).path();
      std::error_code error;
      const auto is_it = [&](const fs::path& other) { return fs::equivalent(path, other, error); };
      // Git and Hugging Face keep their notes on a download there, which are untrue of the baked files.
      const bool is_bookkeeping = name == ".git" || (name == ".cache" && is_folder(path / "huggingface"));
      const bool is_dead_end = fs::exists(fs::symlink_status(path, error)) && !is_file(path) && !is_folder(path);
      if (is_bookkeeping || is_dead_end || std::ranges::any_of(ancestors, is_it)) {
        left_out.push_back(within / name);
      } else if (folder.has_folder(name)) {
        if (!is_it(output)) list(folder / name, within / name);
      } else {
        add_file(folder, within, name);
      }
    }
    ancestors.pop_back();
  }

  // Other variants of the baked weights stay behind, since they would be left without the LoRAs.
  void add_file(const Folder& folder, const fs::path& within, const std::string& name) {
    const Baker* indexed = nullptr;
    for (const auto& [index, baker] : bakers) {
      const BaseModel::Source& source = model.sources[index];
      const auto is_baked = [&](const File& file) { return fs::path(file.name()).filename() == name; };
      if (source.subfolder != within.native()) continue;
      if (std::ranges::any_of(source.checkpoint.sources, is_baked)) return;
      if (!source.has_own_folder) continue;
      if (name.find(".index.") != std::string::npos && name.ends_with(".json")) {
        if (!source.checkpoint.is_plain) return;  // those shards become one file
        if (!lists_shards_of(folder.open(name), source.checkpoint)) return left_out.push_back(within / name);
        indexed = &baker;
      } else if (is_named_as_weights(name)) {
        return left_out.push_back(within / name);
      }
    }
    copies.push_back({folder, within / name, indexed});
  }

  static bool lists_shards_of(const File& index, const Checkpoint& checkpoint) {
    const std::string shard = fs::path(checkpoint.sources.at(0).name()).filename();
    return index.contents().find(concat('"', shard, '"')) != std::string_view::npos || !is_named_as_weights(shard);
  }

  Ops& ops;
  const BaseModel& model;
  const Bakers& bakers;
  fs::path output;
  std::vector<fs::path> ancestors;  // since links can make loops

  std::vector<fs::path> folders;
  std::vector<Copy> copies;
  std::vector<std::string> left_out;
};

// Pickled or compressed shards become one file, since their index names files that are not written.
void write_source(const Baker& baker, const BaseModel::Source& source, const OutputFolder& folder) {
  for (const auto& [path, metadata] : source.checkpoint.files) {
    fs::path name = fs::path(path).filename();
    if (source.checkpoint.is_plain) {
      baker.write(path, folder.place_for(source.subfolder / name));
      continue;
    }
    if (source.has_own_folder) name = name.string().starts_with("diffusion_") ? "diffusion_pytorch_model" : "model";
    return baker.write("", folder.place_for(source.subfolder / name.replace_extension(".safetensors")));
  }
}

void write_copy(Ops& ops, const OtherFiles::Copy& copy, const OutputFolder& folder) {
  const File file = copy.open();
  OutputFile output(folder.place_for(copy.name));
  if (copy.baker != nullptr) {
    output.write(copy.baker->updated_index(file));
  } else {
    copy_bytes(ops, file, 0, file.contents().size(), output);
  }
  std::error_code error;
  if (const fs::file_status status = fs::status(file.name(), error); !error)
    output.set_permissions(static_cast<unsigned>(status.permissions()));
  output.publish();
}

}  // namespace

void write_baked_folder(Ops& ops, const BaseModel& model, const Folder& top, const Bakers& bakers,
                        const ToolOptions& options) {
  int64_t bytes = 0;
  for (const auto& [index, baker] : bakers) {
    if (const BaseModel::Source& source = model.sources[index]; source.subfolder.starts_with("..")) {
      throw InputError(concat(source.checkpoint.name, ": would change too, but lies outside ", model.name,
                              ". Name a folder that holds both"));
    }
    bytes += baker.bytes();
  }
  OtherFiles others{ops, model, bakers, options.output};
  others.list(top, "");
  // Each is opened again for its turn, since there may be more than can be open at once.
  for (const OtherFiles::Copy& copy : others.copies) bytes += std::ssize(copy.open().contents());

  const OutputFolder folder(options.output, bytes);
  for (const fs::path& name : others.folders) folder.add_folder(name);
  // The copies come first, since baked pickles may take the name of a file beside them, and must win.
  for (const OtherFiles::Copy& copy : others.copies) {
    ops.check_for_stop();
    write_copy(ops, copy, folder);
  }
  for (const auto& [index, baker] : bakers) write_source(baker, model.sources[index], folder);
  folder.publish();
  if (!others.left_out.empty()) {
    options.note(
        concat("left out, as other variants of the baked weights, a download's bookkeeping or links that lead "
               "nowhere: ",
               first_few(others.left_out)));
  }
}

}  // namespace mutoscope
