#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "adapters/bank.h"
#include "adapters/layer_limit.h"
#include "adapters/model_match.h"
#include "engine/recipe.h"
#include "model_files/family.h"
#include "mutoscope/adapter.h"

namespace mutoscope {

// Bindings holds a pipeline's registered LoRAs, and knows which are bound to which expert at which step.
class Bindings {
 public:
  // `mode` is "auto", "immediately" or "at_runtime".
  Bindings(const ModelFolder& model, const Recipe& recipe, Networks& networks, const std::string& mode);

  // `reading` is how the file was read.
  Adapter add(const AdapterFile& file, const AdapterOptions& options, const AdapterReading& reading,
              const NoteSink& note);
  void remove(const Adapter& adapter);
  // Jobs now need the transformer that diffusers keeps in this subfolder. If that is a change, every network is
  // unloaded, and the registered LoRAs move over. A transformer that the user gave serves all jobs.
  void use_transformer(const std::string& subfolder);
  std::vector<std::string> bindable_weights();
  // The result lists the files of all registered LoRAs.
  std::vector<std::string> files() const;
  // The digest covers each layer's scale in the bound LoRAs. A file's fingerprint misses a PEFT folder's config, and
  // may miss a single alpha.
  std::string digest_of_scales() const;
  // The LoRAs take at most this much of the back end's memory, for their copies and for what the bound ones need while
  // a network runs. If `most_copied` is set, they are counted as if they had been read under that limit.
  int64_t bytes(std::optional<int64_t> most_copied = {}) const;
  // The check throws FileChanged if a bound LoRA's file is read on demand and has changed.
  void check_unchanged() const;

  const std::vector<Binding>& current() const { return current_; }
  // `change_by_frame` is true if the bindings depend on the frame, and `change` if on the frame or the step.
  bool change_by_frame() const;
  bool change() const;
  // `choose` checks and records the bindings, but changes no weight.
  void choose(std::vector<Binding> bindings);
  // `apply` sets the weights for this step, and returns true if they changed. Other networks' side branches are freed.
  bool apply(const StepPosition& position);
  // The prompt is read once, with the LoRAs of the first step. The result is true if a text network has changed.
  bool apply_to_text(const NoteSink& note);
  void apply_to_all();

 private:
  using Entries = std::map<NetworkKind, std::shared_ptr<const AdapterBank::Entry>>;

  struct Registered {
    std::vector<std::string> files;
    File source;
    int64_t most_copied;                  // The file was read under this limit.
    int64_t fusing_bytes;                 // This much is held while one weight is rebuilt.
    std::set<NetworkKind> named;          // The LoRA's keys name these networks.
    std::map<LayerLimit, Entries> parts;  // This has the whole LoRA, and each part of it that is bound.
    AdapterFile file;
    bool allow_unmatched;
  };

  // This part of the LoRA gets its entries for the networks in use.
  ModelMatch prepare(Registered& registered, const LayerLimit& limit);
  const Entries& entries_of(const Binding& binding) const;
  void drop_unbound_parts();

  // Both methods count the back end's memory.
  int64_t copied_bytes(const Registered& registered, std::optional<int64_t> most_copied) const;
  int64_t running_bytes(NetworkKind kind, std::optional<int64_t> most_copied) const;
  void rest_all_but(NetworkKind running);
  NetworkKind kind_of(Expert expert) const;
  // The LoRA may change these networks of the model.
  std::map<NetworkKind, WeightSet*> networks_for(const AdapterFile& adapter);
  // These bindings have layers that change the connectors or the text encoder.
  std::vector<const Binding*> text_bindings(const NoteSink& note) const;
  void check_registered(const Adapter& adapter) const;

  const ModelFolder& model_;
  const Recipe& recipe_;
  Networks& networks_;
  AdapterBank::Mode mode_;
  std::string subfolder_ = "transformer";            // This is empty if a move to another transformer has failed.
  NetworkKind own_keys_ = NetworkKind::transformer;  // The transformer in use takes the layers with these keys first.
  std::map<NetworkKind, AdapterBank> banks_;
  std::map<uint64_t, Registered> registered_;
  uint64_t next_id_;
  std::vector<Binding> current_;
};

// If the file is a model's part and not a LoRA, the error names that part. A transformer keeps the reader's own error,
// which says how to make a LoRA from it.
AdapterFile read_or_identify(const std::string& path, const AdapterReading& reading, Families families);

}  // namespace mutoscope
