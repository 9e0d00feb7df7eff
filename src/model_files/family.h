#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "adapters/tensor_names.h"
#include "settings/table.h"

namespace mutoscope {

class Assembly;
class Folder;
class ModelFolder;
class Recipe;
struct Family;
struct UpstreamModel;

namespace parts {
struct Component;
struct NetworkFormat;
}  // namespace parts

// A model with one transformer has only the low-noise expert.
enum class Expert : uint8_t { high_noise, low_noise };

using Families = std::span<const Family* const>;

// All that the rest of the library knows of one family of models. A family whose only form is a diffusers folder sets
// no more than the first six fields.
struct Family {
  // An option that replaces a part.
  struct Part {
    std::string_view option;       // It is the name of a row, such as "t5xxl".
    std::string_view description;  // It says what to give there, such as "umT5". It may be empty.
  };

  // A file or a subfolder of a model in its upstream layout.
  struct Place {
    const char* path;
    std::string_view part;
    bool names_the_model = false;  // -m may name this subfolder in place of the model's own folder.
  };

  // A network in a diffusers folder, beyond the usual ones of src/model_files/model_folder.cpp.
  struct FurtherPart {
    const char* subfolder;
    std::string_view runs_with;  // A job that runs this usual part needs it too.
  };

  // A network that has no format, and that messages should still call by its name.
  struct OtherNetwork {
    std::string_view signature_tensor;
    std::string_view title;
    std::string_view flag;    // It says where the network goes, if anywhere.
    std::string_view layers;  // Its numbered layers lie under this path.
  };

  bool has(const parts::NetworkFormat& format) const;
  // It gives null if the family doesn't take that option.
  const Part* part_for(std::string_view option) const;
  bool takes(const Setting& setting) const;

  std::string_view name;  // Latents and records store it, so it never changes.
  std::string_view title;
  // These are the values of _class_name in a model_index.json. Loose files count as the first.
  std::vector<std::string_view> pipeline_classes;
  // Any other setting is refused, unless its row is for every model. The list includes those that its jobs fill in,
  // since a job's settings must be able to repeat it.
  std::vector<std::string_view> settings;
  // The model must outlive the recipe.
  std::unique_ptr<Recipe> (*recipe)(const ModelFolder& model);
  std::vector<FurtherPart> further_parts;

  // The rest is for single files, LoRAs under upstream names, and upstream's own folders.
  std::vector<Part> part_options;
  std::vector<const parts::NetworkFormat*> formats;
  std::vector<OtherNetwork> other_networks;
  const TensorNames* tensor_names = nullptr;
  std::vector<Place> upstream_layout;  // Downloads go by it.

  // It says which of two experts a file's name or title points to.
  std::optional<Expert> (*expert_named_in)(std::string_view text) = nullptr;
  // It gives the paths of the weights in such a folder, or none if the folder is no such thing.
  std::vector<std::string> (*upstream_weights)(const Folder& folder) = nullptr;
  // It gives nothing unless the options name such a folder.
  std::optional<UpstreamModel> (*find_upstream_model)(const Options& options, Families families) = nullptr;
  // It says whether a given network could stand in for the one of this diffusers folder.
  bool (*could_replace)(const parts::Component& given, const Folder& model) = nullptr;
  // It refuses a network that has one of the formats, but can't serve.
  void (*check_part)(const parts::Component& given) = nullptr;
  // It runs once the given networks are in place, and supplies what a diffusers folder would have said.
  void (*complete)(Assembly& assembly) = nullptr;
};

// It gives null if no family has this pipeline class.
const Family* family_of_class(std::string_view pipeline_class, Families families);

KnownNames tensor_names_of(Families families);

// The titles of the families that `holds` is true of, as in "A, B or C".
std::string titles_of(Families families, const std::function<bool(const Family&)>& holds);

}  // namespace mutoscope
