#pragma once

#include <span>

#include "formats/checkpoint.h"

// Whether weights are whole, and which ones they are. None of these reads more than a sample.
namespace mutoscope {

// Tells one model's files from another's, wherever they lie and whatever they are called. docs/formats.md defines it.
std::string fingerprint_of(const Checkpoint& weights);
std::string fingerprint_of(std::span<const File> files);
// Throws FileChanged if any of its files has changed since it was opened.
void check_unchanged(const Checkpoint& weights);
// Unpacks those of its files that are compressed.
void prepare_files(const Checkpoint& weights, const std::stop_token& stop);
// Many downloaders give a file its full size first, so what they have not yet fetched reads as zeros.
// `may_skip_layers` is for a LoRA, whose first or last layers may be zeros on purpose.
void refuse_if_half_downloaded(const Checkpoint& weights, bool may_skip_layers = false);
// Whether all of its matrices are zeros.
bool is_blank(const Checkpoint& weights);

}  // namespace mutoscope
