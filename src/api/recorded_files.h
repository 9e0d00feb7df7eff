#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model_files/models_dir.h"
#include "mutoscope/setup.h"
#include "settings/record.h"
#include "settings/table.h"

namespace mutoscope {

// Any LoRA passes for an empty fingerprint.
bool is_lora_with(const std::string& fingerprint, const std::string& path);

// RecordedFiles finds the files that a record knows only by name and fingerprint. It looks in this order:
// 1. where this machine last used the file;
// 2. in the working folder, and beside the video;
// 3. in the options' `lora_model_dir` and `models_dir`.
// A name on Hugging Face stays as it is. If nothing is found, an InputError says which flag gives the file.
class RecordedFiles {
 public:
  RecordedFiles(std::string video, const Options& options, std::stop_token stop);

  // The parts have no fingerprints of their own, so the caller checks the model that they make up.
  std::string part(const Option& option, const std::string& name, const ModelStamp& model) const;
  // Records of the first release have no fingerprints for these two, and are matched by name alone.
  std::string input(const Setting& setting, const std::string& name, const std::string& fingerprint) const;
  // A LoRA that has been renamed is found too.
  std::string lora(const Lora& lora) const;

 private:
  std::string on_hub(const std::string& name, std::string_view kind,
                     const std::function<bool(const std::string&)>& is_it) const;
  // `kind` is as in ModelsDir, and is empty for an input that is no network.
  std::vector<std::string> files_called(const std::string& name, std::string_view kind) const;
  std::vector<std::string> all_loras() const;
  [[noreturn]] void refuse(const Message& what, const std::string& namesake, const Message& remedy) const;

  std::string video_;
  std::string lora_folder_;
  ModelsDir models_dir_;
  std::stop_token stop_;
};

}  // namespace mutoscope
