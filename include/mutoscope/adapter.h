#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mutoscope {

/// These options say how a LoRA is registered. Later versions add fields to the structs here, so set them by name.
struct AdapterOptions {
  std::string name;     ///< The default name is the file's stem.
  double strength = 1;  ///< A binding that gives no strengths uses this one.
  /// If true, the LoRA is accepted even when some of its tensors match nothing in the model. `Adapter::skipped` lists
  /// those tensors.
  bool allow_unmatched = false;
};

/// An Adapter is a handle to a LoRA that one pipeline has registered.
struct Adapter {
  uint64_t id = 0;
  std::string name;
  double strength = 1;
  std::vector<std::string> weights;  ///< The LoRA changes these tensors of the checkpoint.
  std::vector<std::string> skipped;  ///< These layers and keys of the LoRA change nothing.
  /// The LoRA was read from `file`. A video's record has that file's name and its fingerprint, to find it again.
  std::string file;
  std::string fingerprint;
};

/// Experts selects among a model's two transformers. A model that has only one counts it as the low-noise expert.
enum class Experts : uint8_t { both, high_noise, low_noise };

/// Stages selects among a run's two stages. A run that has only one counts it as the first stage.
enum class Stages : uint8_t { both, first, second };

struct Binding {
  Adapter adapter;
  /// Each step takes one strength, and the last strength holds for the remaining steps. An empty list means
  /// `Adapter::strength`. Zero and negative strengths are valid. Steps count through the whole run, except that they
  /// count from the start of the second stage for a LoRA that is only in that stage.
  std::vector<double> strengths;
  Experts experts = Experts::both;
  Stages stages = Stages::both;
  /// In a chunk-by-chunk run, the LoRA applies to the chunks that start at or after `from_frame` and before
  /// `until_frame`, which are frames of the video. Steps then count within each chunk.
  int64_t from_frame = 0;
  std::optional<int64_t> until_frame;
  /// These two limit the LoRA, as if its file had no other tensors. If `blocks` is not empty, it changes only those
  /// blocks of the transformer, which count from 0. If `layers` is not empty, it changes only the layers that one of
  /// the words names, such as "attn", "cross_attn" or "ffn". A limited LoRA changes the "text_encoder" or the
  /// "connectors" only if `layers` has that word.
  std::vector<int64_t> blocks;
  std::vector<std::string> layers;
};

/// A Lora is a LoRA that a request names. Its fields mean the same as in a Binding.
struct Lora {
  std::string path;  ///< The path is a file, a PEFT folder or a name on Hugging Face.
  std::vector<double> strengths{1};
  Experts experts = Experts::both;
  Stages stages = Stages::both;
  /// If `from_frame` is set, any earlier use of the same file ends at that frame.
  std::optional<int64_t> from_frame;
  std::string name;  ///< The video's record calls the LoRA by this name. The default is the file's stem.
  std::vector<int64_t> blocks;
  std::vector<std::string> layers;
  /// A record sets this. A file with another fingerprint is not the LoRA that the record means.
  std::string fingerprint;
};

}  // namespace mutoscope
