#pragma once

#include <set>
#include <string>

#include "hub/repository.h"
#include "model_files/family.h"
#include "mutoscope/pipeline.h"

// These functions choose which of a repository's files a job reads.
namespace mutoscope {

// The names are those that the options table uses for parts.
using PartNames = std::set<std::string, std::less<>>;

// The name's ending decides.
bool holds_weights(std::string_view name);

// A model's transformer for references is as large as its usual one, so it waits for a job that needs it.
PartNames all_parts();
PartNames parts_to_decode();
PartNames parts_to_generate(const Request& request, bool reads_text);

struct NeededFiles {
  std::string path;               // `path` is the file or folder that the name resolves to.
  std::set<std::string> small;    // These files are configs and tokenizers.
  std::set<std::string> weights;  // These files all belong to one variant.
  std::set<std::string> headers;  // These weight files only serve to identify the model, so their headers suffice.
};

// `files_of_model` chooses the files for -m. Parts that `options` replace are left out.
NeededFiles files_of_model(hub::Repository& repository, const std::string& path, const PartNames& needed,
                           const Options& options, Families families);
// `files_of_network` chooses one network's files. `part` is a model's part, "rewriter", "adapter" or "upsampler".
NeededFiles files_of_network(hub::Repository& repository, const std::string& path, std::string_view part);

}  // namespace mutoscope
