#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mutoscope {

/// Later versions add fields to these structs, so set them by name.
struct AdapterOptions {
  std::string name;     ///< the file's stem by default
  double strength = 1;  ///< for bindings that give none
  /// Goes on when some of the LoRA's tensors fit nothing in the model. They are then listed as skipped.
  bool allow_unmatched = false;
};

/// A handle to a LoRA that one pipeline has registered.
struct Adapter {
  uint64_t id = 0;
  std::string name;
  double strength = 1;
  std::vector<std::string> weights;  ///< the checkpoint's tensors that it changes
  std::vector<std::string> skipped;  ///< its layers and keys that change nothing
};

/// Which of a model's two transformers. A model that has only one counts it as the low-noise one.
enum class Experts : uint8_t { both, high_noise, low_noise };

/// Which of a run's two stages. A run of one stage counts as the first.
enum class Stages : uint8_t { both, first, second };

struct Binding {
  Adapter adapter;
  /// One for each step, the last one holding. Empty for the LoRA's own. Zero and negative are valid. Steps
  /// count through the whole run, or from the start of the second stage for a LoRA that is only in that one.
  std::vector<double> strengths;
  Experts experts = Experts::both;
  Stages stages = Stages::both;
  /// In a chunk-by-chunk run, it is in use for the chunks that start from this frame of the video on, and before that
  /// one. Steps then count within each chunk.
  int64_t from_frame = 0;
  std::optional<int64_t> until_frame;
};

/// A LoRA that a request names. The fields mean what they do in a Binding.
struct Lora {
  std::string path;  ///< a file, a PEFT folder or a name on Hugging Face
  std::vector<double> strengths{1};
  Experts experts = Experts::both;
  Stages stages = Stages::both;
  /// If it is set, this use ends any earlier one of the same file at that frame.
  std::optional<int64_t> from_frame;
  std::string name;  ///< in the record; the file's stem by default
};

}  // namespace mutoscope
