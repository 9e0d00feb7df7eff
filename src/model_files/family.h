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
struct Checkpoint;
struct Family;
struct UpstreamModel;

namespace parts {
struct Component;
struct NetworkFormat;
}  // namespace parts

// A model with one transformer has only the low-noise expert.
enum class Expert : uint8_t { high_noise, low_noise };

using Families = std::span<const Family* const>;

// A Family holds all that the rest of the library knows about one family of models. A family whose only form is a
// diffusers folder sets no more than the first six fields.
struct Family {
  // A Part describes an option that replaces a part of the model.
  struct Part {
    std::string_view option;       // `option` names a row of the options table, such as "t5xxl".
    std::string_view description;  // `description` says what the option takes, such as "umT5". It may be empty.
  };

  // A Place is a file or a subfolder of a model in its upstream layout.
  struct Place {
    const char* path;
    std::string_view part;
    bool names_the_model = false;  // -m may name this subfolder in place of the model's own folder.
  };

  // A FurtherPart is a network in a diffusers folder, beyond the usual ones in src/model_files/model_folder.cpp.
  struct FurtherPart {
    const char* subfolder;
    // A job needs the further part if it runs this one, which a row of the settings may name.
    std::string_view runs_with;
    bool replaces_transformer = false;  // Such a job runs it in place of the usual transformer.
  };

  // An OtherNetwork has no NetworkFormat, but messages should still call it by its name.
  struct OtherNetwork {
    std::string_view signature_tensor;
    std::string_view title;
    std::string_view flag;    // `flag` says where the user should pass the network, if anywhere.
    std::string_view layers;  // The network's numbered layers lie under this path.
  };

  // A Size is a published transformer, as far as a LoRA's shapes and names can tell it from the others.
  struct Size {
    int64_t width;
    std::string_view title;
    std::string_view layer;  // If `layer` is set, the LoRA must have a layer with this in its name.
    bool may_be_an_expert = false;
  };

  bool has(const parts::NetworkFormat& format) const;
  // The result is null if the family doesn't take `option`.
  const Part* part_for(std::string_view option) const;
  bool takes(const Setting& setting) const;
  // The result is the subfolder of the transformer that the request needs.
  std::string transformer_for(const Request& request) const;

  std::string_view name;  // Saved latents and records store `name`, so it never changes.
  std::string_view title;
  // These are the values of _class_name in a model_index.json. A model in loose files gets the first.
  std::vector<std::string_view> pipeline_classes;
  // A setting that is not listed here is refused, unless its row is for every model. The list includes the settings
  // that the family's jobs fill in, since a job must be repeatable from its settings.
  std::vector<std::string_view> settings;
  // The model must outlive the recipe.
  std::unique_ptr<Recipe> (*recipe)(const ModelFolder& model);
  std::vector<FurtherPart> further_parts;

  std::vector<const char*> further_configs;  // A download takes these small files too.
  std::string_view licence;  // If the licence would surprise a user, this note comes before any download.

  // The remaining fields are for single files, LoRAs under upstream names, and upstream's own folders.
  std::vector<Part> part_options;
  std::vector<const parts::NetworkFormat*> formats;
  std::vector<OtherNetwork> other_networks;
  const TensorNames* tensor_names = nullptr;
  std::vector<Place> upstream_layout;  // Downloads choose their files from this list.

  // This hook says which of two experts a file's name or title points to.
  std::optional<Expert> (*expert_named_in)(std::string_view text) = nullptr;
  // This hook returns the paths of the weights in an upstream folder, or none for any other folder.
  std::vector<std::string> (*upstream_weights)(const Folder& folder) = nullptr;
  // This hook returns nullopt unless the options name an upstream folder.
  std::optional<UpstreamModel> (*find_upstream_model)(const Options& options, Families families) = nullptr;
  // This hook says whether `given` could replace the matching network of the diffusers folder `model`.
  bool (*could_replace)(const parts::Component& given, const Folder& model) = nullptr;
  // This hook refuses a network that has one of the family's formats but can't be used.
  void (*check_part)(const parts::Component& given) = nullptr;
  // This hook settles the order of a transformer's fused QKV, given --qkv-order, and records it in the checkpoint's
  // metadata. It returns a remark on its choice, or nothing if the checkpoint has no fused QKV of this family's.
  std::string (*settle_qkv_order)(Checkpoint& transformer, std::string_view chosen) = nullptr;
  // This hook runs once the given networks are in place, and supplies what a diffusers folder would have stated.
  void (*complete)(Assembly& assembly) = nullptr;

  std::vector<Size> sizes;  // A LoRA is said to be for the first of these that fits.
};

// The result is null if no family has this pipeline class.
const Family* family_of_class(std::string_view pipeline_class, Families families);

// The result is the remark of the family that has settled the order, if any has.
std::string settle_qkv_order(Checkpoint& transformer, std::string_view chosen, Families families);

KnownNames tensor_names_of(Families families);

// The result lists the titles of the families for which `holds` is true, as in "A, B or C".
std::string titles_of(Families families, const std::function<bool(const Family&)>& holds);

}  // namespace mutoscope
