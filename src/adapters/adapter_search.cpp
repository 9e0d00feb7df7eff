#include "adapters/adapter_search.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "adapters/adapter_file.h"
#include "adapters/peft_config.h"
#include "core/stop.h"
#include "core/text.h"
#include "formats/paths.h"
#include "formats/torch_file.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

bool is_a_peft_folder(const fs::path& folder) {
  std::error_code error;
  return fs::exists(folder / kPeftConfig, error) && !weights_in_folder(folder).empty();
}

bool ends_like_an_adapter(const fs::path& file) {
  const std::string ending = ascii_lowercase(file.extension());
  return ending == ".safetensors" || ending == ".sft" || std::ranges::count(kTorchEndings, ending) > 0;
}

// `seen` has the real paths of the folders so far, since links may lead in a circle.
void search_folder(const fs::path& folder, const std::stop_token& stop, std::set<fs::path>& seen,
                   std::vector<FoundAdapter>& found) {
  throw_if_stopped(stop);
  std::error_code error;
  if (const fs::path real = fs::canonical(folder, error); !error && !seen.insert(real).second) return;
  if (is_a_peft_folder(folder)) return found.push_back({folder});
  std::set<fs::path> entries;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator(); entry.increment(error))
    entries.insert(entry->path());
  if (error) found.push_back({folder, concat(folder.string(), ": can't be listed: ", error.message())});
  for (const fs::path& entry : entries) {
    if (entry.filename().string().starts_with('.')) continue;
    if (is_folder(entry)) {
      search_folder(entry, stop, seen, found);
    } else if (ends_like_an_adapter(entry)) {
      found.push_back({entry});
    }
  }
}

}  // namespace

std::vector<FoundAdapter> find_adapters(const std::string& path, const std::stop_token& stop) {
  if (!is_folder(path)) return {{path}};
  std::set<fs::path> seen;
  std::vector<FoundAdapter> found;
  search_folder(path, stop, seen, found);
  // diffusers saves a LoRA as a folder with no config.
  if (found.size() == 1 && found[0].path == weights_in_folder(path)) return {{path}};
  if (found.empty()) return {{path, path + ": is a folder with no LoRAs, such as .safetensors files or PEFT folders"}};
  return found;
}

}  // namespace mutoscope
