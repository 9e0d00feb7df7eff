#pragma once

#include <string>
#include <vector>

#include "adapters/delta.h"
#include "adapters/names.h"
#include "adapters/prefixes.h"
#include "formats/safetensors.h"

namespace mutoscope {

// How a LoRA spells one layer's keys.
struct KeyStyle {
  std::string spelled;  // all that comes before the suffix
  std::string prefix;
  std::string path;
  NetworkKind network = NetworkKind::transformer;
  // The suffixes of its factors; empty if it has none.
  std::string down;
  std::string up;
  bool has_alpha = false;
};

struct Change {
  std::string path;  // as in the keys, but without an old attention processor's part
  Leaf leaf;
  KeyStyle style;
  Delta delta;
};

// A LoRA of any dialect and kind, checked and in one form.
struct AdapterFile {
  std::string name;                // its path, as given
  std::vector<std::string> files;  // all that it was read from
  bool is_peft_folder = false;
  Metadata metadata;
  std::vector<Change> changes;
  std::vector<std::string> unknown_keys;
  std::vector<std::string> skipped_keys;  // bundled embeddings, which are no part of the LoRA
  File source;                            // of its tensors
};

struct AdapterReading {
  // A file of up to this many bytes is copied, and so stays whole even if it is later overwritten. A larger one stays
  // mapped.
  int64_t most_copied = 0;
  // For a plan: nothing is copied, and no factor's values are checked.
  bool headers_only = false;
  std::stop_token stop;
};

// The result is the path of the LoRA that PEFT or diffusers has saved in this folder, or else an empty string.
std::string weights_in_folder(const std::string& folder);
// `path` is a safetensors file, a torch pickle or a PEFT folder.
AdapterFile read_adapter(const std::string& path, const AdapterReading& reading = {});
// The fingerprint is that of the file with its tensors, which need not be read as a LoRA for it.
std::string fingerprint_of_adapter(const std::string& path);

}  // namespace mutoscope
