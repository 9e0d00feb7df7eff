#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "adapters/adapter_file.h"
#include "adapters/keys.h"
#include "adapters/names.h"

namespace mutoscope {

// A way of writing a LoRA's keys.
struct Dialect {
  // "comfy", "kohya", "diffusers" or "peft"
  static Dialect named(std::string_view name);
  // The one that this LoRA is written in. Its spelling is left at `original`.
  static Dialect of(const AdapterFile& adapter);

  bool is_underscored() const { return prefix.ends_with('_'); }

  std::string name;
  std::string prefix;
  std::string down;
  std::string up;
  Spelling spelling = Spelling::original;
  bool alphas = false;
  bool holds_every_kind = false;  // ComfyUI reads all, and the others only pairs of factors
  bool is_folder = false;
};

// One change to be written.
struct OutputLayer {
  // For a checkpoint's tensor, spelled as LoRAs do.
  static OutputLayer for_tensor(const std::string& name, NetworkKind network);

  std::string path;  // a text encoder's starts with a name for that, such as "text_encoder."
  Leaf leaf = Leaf::weight;
  NetworkKind network = NetworkKind::transformer;
  bool dots_known = true;
  std::optional<KeyStyle> source;  // how an input spelled it
  Delta delta;
};

// Why the dialect can't hold these layers. Empty if it can.
std::string obstacle_to(const Dialect& dialect, std::span<const OutputLayer> layers);

// Throws an InputError unless a LoRA could be written there.
void check_adapter_output(const std::string& path, bool is_folder, std::span<const std::string> inputs);

// Folds each scale into the up factor, so that the scale that any reader finds is 1. Without `dtype`, tensors keep
// their own. Returns the number of keys.
// `check` is called all along and at the end, and can give the output up by throwing.
int64_t write_adapter(const std::string& path, const Dialect& dialect, std::span<const OutputLayer> layers,
                      std::optional<DType> dtype, const Metadata& metadata, const std::function<void()>& check);

}  // namespace mutoscope
