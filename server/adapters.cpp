#include "adapters.h"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "adapters/peft_config.h"
#include "core/text.h"
#include "formats/torch_file.h"
#include "platform/descriptor.h"

namespace mutoscope::server {
namespace {

namespace fs = std::filesystem;

// The result has `path` itself and, for a PEFT folder, the files in it.
std::vector<fs::path> files_of(const fs::path& path) {
  std::vector<fs::path> files{path};
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) files.push_back(entry);
  return files;
}

// Links in `path` are followed before the comparison.
bool is_inside(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  const fs::path relative = fs::canonical(path, error).lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

bool has_an_adapters_ending(const fs::path& path) {
  return path.extension() == ".safetensors" || std::ranges::count(kTorchEndings, path.extension().string()) > 0;
}

}  // namespace

AdapterList::AdapterList(const Config& config) {
  add_folder(config.lora_folder);
  for (const Lora& lora : config.for_every_job.loras) {
    if (!name_at(lora.path).empty()) continue;
    const fs::path path = (fs::path(lora.path) / "").parent_path();
    const std::string stem = has_an_adapters_ending(path) ? path.stem() : path.filename();
    std::string name = stem;
    for (int number = 2; paths_.contains(name); ++number) name = concat(stem, "-", number);
    paths_[name] = lora.path;
  }
}

void AdapterList::add_folder(const std::string& folder) {
  std::error_code error;
  const fs::path top = fs::canonical(folder, error);
  for (fs::recursive_directory_iterator entry(top, fs::directory_options::skip_permission_denied, error);
       entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    const fs::path& path = entry->path();
    const bool is_hidden = path.filename().string().starts_with('.');
    const bool is_peft = fs::exists(path / kPeftConfig, error);
    if (is_hidden || is_peft) entry.disable_recursion_pending();
    if (is_hidden || !(is_peft || (has_an_adapters_ending(path) && entry->is_regular_file(error)))) continue;
    if (!std::ranges::all_of(files_of(path), [&top](const fs::path& file) { return is_inside(file, top); })) continue;
    fs::path name = path.lexically_relative(top);
    if (!is_peft) name.replace_extension();
    // If several files share a name, the same one must win each time. The last in the alphabet wins, which is the
    // safetensors file.
    paths_[name] = std::max(paths_[name], path.string());
  }
}

std::vector<std::string> AdapterList::names() const {
  const auto keys = std::views::keys(paths_);
  return {keys.begin(), keys.end()};
}

std::string AdapterList::find(std::string_view name) const {
  if (paths_.contains(std::string(name))) return std::string(name);
  const auto found = paths_.find(std::string(name.substr(0, name.rfind('.'))));
  return found != paths_.end() && found->second.ends_with(name) ? found->first : "";
}

const std::string& AdapterList::path_of(const std::string& name) const {
  const std::string listed = find(name);
  if (listed.empty()) throw InputError(concat("the LoRA ", quote(name), " ", kUnknown));
  return paths_.at(listed);
}

std::string AdapterList::version_of(const std::string& name) const {
  std::string version;
  for (const fs::path& file : files_of(path_of(name))) {
    const FileStatus status = FileStatus::of(file).value_or(FileStatus());
    version += concat(file.string(), " ", status.inode, " ", status.size, " ", status.changed_at, " ");
  }
  return version;
}

std::string AdapterList::name_at(const std::string& path) const {
  for (const auto& [name, listed] : paths_) {
    if (std::error_code error; fs::equivalent(listed, path, error)) return name;
  }
  return "";
}

std::vector<Lora> with_paths(std::vector<Lora> loras, const Config& config) {
  if (loras.empty()) return loras;
  const AdapterList list(config);
  for (Lora& lora : loras) lora.name = std::exchange(lora.path, list.path_of(lora.path));
  return loras;
}

}  // namespace mutoscope::server
