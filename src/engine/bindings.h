#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "adapters/bank.h"
#include "engine/recipe.h"
#include "model_files/family.h"
#include "mutoscope/adapter.h"

namespace mutoscope {

// A pipeline's registered LoRAs, and which of them are bound to which expert at which step.
class Bindings {
 public:
  // `mode` is "auto", "immediately" or "at_runtime".
  Bindings(const ModelFolder& model, const Recipe& recipe, Networks& networks, const std::string& mode);

  // `reading` is how the file was read.
  Adapter add(const AdapterFile& file, const AdapterOptions& options, const AdapterReading& reading,
              const NoteSink& note);
  void remove(const Adapter& adapter);
  std::vector<std::string> bindable_weights();
  // Of all registered LoRAs.
  std::vector<std::string> files() const;
  // The most that they take of the back end's memory: their copies, and what the bound ones need while a network runs.
  // With `most_copied`, it is as if they had been read under that limit.
  int64_t bytes(std::optional<int64_t> most_copied = {}) const;
  // Throws FileChanged for a bound one whose file is read as it is needed, and has changed.
  void check_unchanged() const;

  const std::vector<Binding>& current() const { return current_; }
  // Whether they depend on the frame, or on that or the step.
  bool change_by_frame() const;
  bool change() const;
  // Checks and records them, and changes no weight.
  void choose(std::vector<Binding> bindings);
  // Puts the weights as that step needs them, and says whether they changed. The other networks' side branches leave.
  bool apply(const StepPosition& position);
  // The prompt is read once, with the LoRAs of the first step.
  void apply_to_text(const NoteSink& note);
  void apply_to_all();

 private:
  struct Registered {
    std::vector<std::string> files;
    File source;
    int64_t most_copied;          // when it was read
    int64_t fusing_bytes;         // held while one weight is rebuilt
    std::set<NetworkKind> named;  // by its keys
    std::map<NetworkKind, std::shared_ptr<const AdapterBank::Entry>> entries;
  };

  // Of the back end's memory.
  int64_t copied_bytes(const Registered& registered, std::optional<int64_t> most_copied) const;
  int64_t running_bytes(NetworkKind kind, std::optional<int64_t> most_copied) const;
  void rest_all_but(NetworkKind running);
  NetworkKind kind_of(Expert expert) const;
  // Those of the model's networks that the LoRA may change.
  std::map<NetworkKind, WeightSet*> networks_for(const AdapterFile& adapter);
  // The bindings whose layers change the connectors and the text encoder.
  std::vector<const Binding*> text_bindings(const NoteSink& note) const;
  void check_registered(const Adapter& adapter) const;

  const ModelFolder& model_;
  const Recipe& recipe_;
  Networks& networks_;
  AdapterBank::Mode mode_;
  std::map<NetworkKind, AdapterBank> banks_;
  std::map<uint64_t, Registered> registered_;
  uint64_t next_id_;
  std::vector<Binding> current_;
};

// A file that is some other part is refused as what it is. A transformer keeps the reader's own message, which says how
// to make a LoRA of it.
AdapterFile read_or_identify(const std::string& path, const AdapterReading& reading, Families families);

}  // namespace mutoscope
