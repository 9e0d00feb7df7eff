#pragma once

#include <set>
#include <string>

#include "hub/repository.h"
#include "model_files/family.h"
#include "mutoscope/pipeline.h"

// Which of a repository's files a job reads.
namespace mutoscope {

// These are the parts of the table of options.
using PartNames = std::set<std::string, std::less<>>;

PartNames all_parts();
PartNames parts_to_decode();
PartNames parts_to_generate(const Request& request, bool reads_text);

struct NeededFiles {
  std::string path;               // of the file or folder that stands for the name
  std::set<std::string> small;    // configs and tokenizers
  std::set<std::string> weights;  // of one variant
  std::set<std::string> headers;  // weights that only say what the model is
};

// For -m. Parts that `options` replace are left out.
NeededFiles files_of_model(hub::Repository& repository, const std::string& path, const PartNames& needed,
                           const Options& options, Families families);
// For one network: a part, a "rewriter", an "LoRA" or an "upsampler".
NeededFiles files_of_network(hub::Repository& repository, const std::string& path, std::string_view part);

}  // namespace mutoscope
