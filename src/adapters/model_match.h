#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "adapters/match.h"

// Which of a model's networks each layer of a LoRA changes. `generate` and all the tools decide it here.
namespace mutoscope {

struct ModelMatch {
  // What is left out for these reasons, in a note each.
  std::vector<std::string> notes(const AdapterFile& adapter) const;
  void refuse_unmatched(const AdapterFile& adapter) const;
  // A text encoder reads its embedding tables straight from the file, so changes to them can only be baked. This
  // refuses those changes, or counts them as unmatched if that is allowed.
  void leave_out_text_tables(const AdapterFile& adapter, bool allow_unmatched);

  std::map<NetworkKind, Match> networks;  // those that it changes
  std::vector<std::string> unmatched;     // layers and keys that fit nothing
  std::vector<std::string> skipped;       // and those that are expected not to
};

// Matches LoRAs, in the order in which they apply.
class ModelMatcher {
 public:
  // `model` is what messages call it.
  ModelMatcher(std::string model, KnownNames known) : model_(std::move(model)), known_(std::move(known)) {}

  // The checkpoint must outlive the matcher.
  void add(NetworkKind network, const Checkpoint& checkpoint) { matchers_.try_emplace(network, checkpoint, known_); }
  const Matcher& of(NetworkKind network) const { return matchers_.at(network); }
  bool has_two_experts() const { return matchers_.contains(NetworkKind::high_noise); }
  // Of the transformer. It is null if the names tell none.
  const TensorNames* family() const;

  // Throws an InputError if nothing matches, or if a shape differs.
  ModelMatch match(const AdapterFile& adapter, NetworkKind aim = NetworkKind::transformer);

 private:
  std::vector<NetworkKind> networks_for(const Change& change, const std::set<NetworkKind>& named) const;

  std::string model_;
  KnownNames known_;
  std::map<NetworkKind, Matcher> matchers_;
};

// Those that its keys name.
std::set<NetworkKind> networks_named_by(const AdapterFile& adapter);
// An aim is one of the experts, or `transformer` for both.
bool is_aimed_at(NetworkKind aim, NetworkKind network);
// Refuses a LoRA that is aimed at an expert which the model lacks, or for which it has no layers.
void check_aim(const std::string& adapter, const std::set<NetworkKind>& named, NetworkKind aim,
               const std::string& model, bool has_two_experts);

}  // namespace mutoscope
