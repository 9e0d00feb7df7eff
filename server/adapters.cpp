#include "adapters.h"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "adapters/adapter_file.h"
#include "adapters/peft_config.h"
#include "core/text.h"
#include "formats/torch_file.h"
#include "hub/name.h"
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

bool has_fingerprint(const std::string& path, const std::string& fingerprint) try {
  return fingerprint_of_adapter(path) == fingerprint;
} catch (const Error&) {
  return false;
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
    if (std::error_code error; listed == path || fs::equivalent(listed, path, error)) return name;
  }
  return "";
}

// Records and presets have a file's name without its folders. The result is empty unless just one LoRA has that name.
std::string AdapterList::find_file(const std::string& file) const {
  const auto is_called_so = [&](const auto& entry) { return fs::path(entry.second).filename() == file; };
  return std::ranges::count_if(paths_, is_called_so) == 1 ? std::ranges::find_if(paths_, is_called_so)->first : "";
}

std::string AdapterList::find_fingerprint(const Lora& lora) const {
  std::vector<std::string> candidates{find(lora.name), find(lora.path), find_file(fs::path(lora.path).filename())};
  std::ranges::copy(std::views::keys(paths_), std::back_inserter(candidates));
  for (const std::string& name : candidates) {
    if (!name.empty() && has_fingerprint(paths_.at(name), lora.fingerprint)) return name;
  }
  throw InputError(concat("none of the server's LoRAs has the fingerprint of ", quote(lora.path),
                          ". Add that file to its folder, or leave out the fingerprint to go by the name"));
}

Lora AdapterList::listed(Lora lora) const {
  std::string name = lora.fingerprint.empty() ? find(lora.path) : find_fingerprint(lora);
  if (name.empty() && has_an_adapters_ending(lora.path)) {
    const std::optional<hub::Name> on_hub = hub::name_in(lora.path);
    name = find_file(on_hub ? fs::path(on_hub->path).filename().string() : lora.path);
  }
  lora.path = path_of(name.empty() ? lora.path : name);
  lora.name = name;
  lora.fingerprint.clear();
  return lora;
}

Lora AdapterList::listed_like(Lora lora) const {
  if (const std::string name = name_at(lora.path); !name.empty()) lora.path = name;
  return listed(std::move(lora));
}

std::vector<Lora> by_name(std::vector<Lora> loras) {
  for (Lora& lora : loras) lora.path = std::exchange(lora.name, "");
  return loras;
}

Request default_job(const Config& config, const AdapterList& list) {
  Request request = config.for_every_job;
  request.save_every.reset();  // A job that gives none follows the server that runs it.
  for (Lora& lora : request.loras) lora = list.listed_like(std::move(lora));
  return request;
}

}  // namespace mutoscope::server
