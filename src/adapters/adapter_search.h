#pragma once

#include <stop_token>
#include <string>
#include <vector>

namespace mutoscope {

struct FoundAdapter {
  std::string path;
  std::string error;  // This is set for a folder that can't be listed.
};

// A file or a PEFT folder is its own result. Any other folder is searched, through its subfolders and links but not its
// hidden entries, for files with a LoRA's ending. No file is opened.
std::vector<FoundAdapter> find_adapters(const std::string& path, const std::stop_token& stop);

}  // namespace mutoscope
