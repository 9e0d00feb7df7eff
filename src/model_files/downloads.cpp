#include "model_files/downloads.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "formats/paths.h"
#include "hub/environment.h"
#include "hub/outline.h"
#include "model_files/component.h"
#include "model_files/demo.h"
#include "model_files/labels.h"
#include "settings/message.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

// For a download below this size, checking the job first saves no time.
constexpr int64_t kLargeDownload = 250'000'000;

template <typename Files>
int64_t missing_bytes_of(const Files& files) {
  int64_t bytes = 0;
  for (const auto& [repository, path] : files) bytes = std::min(bytes + repository->missing_bytes(path), INT64_MAX / 2);
  return bytes;
}

bool all_agree(Group* ranks, bool own) {
  if (ranks == nullptr) return own;
  const Tensor against = Tensor::zeros({1});
  against.floats()[0] = own ? 0 : 1;
  ranks->sum(against);
  return against.floats()[0] == 0;
}

// The result has the formats in a file on the hub, or is nullopt if its header can't tell them.
std::optional<std::vector<const parts::NetworkFormat*>> formats_in(hub::Repository& repository, const std::string& path,
                                                                   Families families) try {
  if (!hub::can_outline(path)) return std::nullopt;
  const Staging staging(fs::temp_directory_path() / "outlines");
  const std::string outline = staging.folder() + "/weights";
  hub::write_outline(repository, path, outline);
  std::vector<const parts::NetworkFormat*> formats;
  for (const parts::Component& found : parts::Contents::read(outline, families).components)
    formats.push_back(found.format);
  return formats;
} catch (const InputError&) {
  return std::nullopt;  // The error is reported later, under the file's own name.
}

bool may_hold(hub::Repository& repository, const std::string& path, const PartNames& parts, Families families) {
  const auto formats = repository.is_cached(path) ? std::nullopt : formats_in(repository, path, families);
  return !formats || std::ranges::any_of(*formats, [&](const auto* format) { return parts.contains(format->part); });
}

// A folder is known by its index, a single file by its header, and anything else by its name. Text encoders are shared
// among families, so they don't count.
bool is_of(const Family& family, hub::Repository& repository, const NeededFiles& files, Families families,
           bool reads_header) {
  for (const std::string& path : files.small) {
    if (!path.ends_with(kIndexNames[0])) continue;
    const Json index = Json::parse(repository.open(path));
    return index.is_object() && family_of_class(index["_class_name"].string_or(""), families) == &family;
  }
  std::string letters = ascii_lowercase(std::string(family.title));
  std::erase(letters, '-');
  if (mentions(repository.name() + files.path, letters)) return true;
  const auto formats = reads_header && files.weights.size() == 1
                           ? formats_in(repository, *files.weights.begin(), families)
                           : std::nullopt;
  return formats && !formats->empty() && family.has(*formats->front()) && formats->front()->part != "text_encoder";
}

// A file or a tokenizer that has been downloaded is whole, so the hub need not be asked about it.
std::optional<std::string> cached_copy_of(const hub::Name& name, std::string_view kind) {
  const std::optional<fs::path> path = hub::cached_path_of(name);
  if (path && has_telling_name(name.path) && is_file(*path)) return path;
  if (!path || kind != "tokenizer") return std::nullopt;
  for (const fs::path& folder : {*path / "tokenizer", *path}) {
    if (is_file(folder / "tokenizer.json") && is_file(folder / "tokenizer_config.json")) return folder;
  }
  return std::nullopt;
}

}  // namespace

Downloads::Downloads(const Observer& observer, const std::string& models_dir)
    : observer_(observer), models_dir_(models_dir) {
  observer_.on_note = notes_to(observer);
  if (!observer.on_progress) observer_.on_progress = [](const Progress&) {};
}

void Downloads::add_model(Options& options, const PartNames& needed, Families families) {
  models_dir_ = ModelsDir(options.models_dir);
  if (!is_built_in(options.model)) find_locally(options.model, "model");
  if (const std::optional<hub::Name> name = hub::name_in(options.model)) {
    hub::Repository& repository = repository_of(*name);
    items_.push_back(
        {options.model, repository, files_of_model(repository, name->path, needed, options, families), families});
    if (repository.has(items_.back().files.path) && !needed.contains("transformer"))
      spare_unless_needed(items_.back(), needed, families);
  }
  for (const Option& option : part_options()) {
    const std::string_view part = option.part;
    std::string& path = option.path(options);
    // The other parts say what sizes the model has, even if they don't run.
    const bool can_go =
        part == "text_encoder" || part == "tokenizer" || part == "special_tokens" || part == "image_encoder";
    const bool is_idle = !needed.contains(part) && hub::name_in(path);
    if (is_idle && can_go) path.clear();
    if (find_locally(path, part) || !hub::name_in(path)) continue;
    hub::Repository& repository = repository_of(*hub::name_in(path));
    items_.push_back({path, repository, files_of_network(repository, hub::name_in(path)->path, part), families});
    if (is_idle && !can_go) spare_unless_needed(items_.back(), needed, families);
  }
}

void Downloads::add_named(Options& options, Families families) {
  models_dir_ = ModelsDir(options.models_dir);
  for (const char* kind : {"model", "adapter", "vae", "text_encoder", "image_encoder", "upsampler"}) {
    if (find_locally(options.model, kind)) return;
  }
  const hub::Name name = hub::name_in(options.model).value();
  const auto has = [&](const char* file) { return repository_of(name).has(fs::path(name.path) / file); };
  if (!has(kIndexNames[0]) && (has("adapter_config.json") || (has("config.json") && has("tokenizer.json")))) {
    add_network(options.model, "rewriter");
  } else {
    add_model(options, all_parts(), families);
  }
}

bool Downloads::find_locally(std::string& name, std::string_view kind) {
  std::error_code error;
  if (!models_dir_ || name.empty() || name.starts_with('/') || name.starts_with('.') || fs::exists(name, error))
    return false;
  const std::optional<hub::Name> on_hub = hub::name_in(name);
  std::optional<std::string> found = models_dir_.find(name, kind);
  if (!found && !on_hub) models_dir_.refuse_missing(name, kind);
  if (!found) {
    found = models_dir_.find_copy_of(on_hub->path, kind, notes_to(observer_));
    if (found) copies_.push_back(fs::path(*found).lexically_relative(models_dir_.root()));
  }
  if (!found) found = cached_copy_of(*on_hub, kind);
  if (found) name = *found;
  return found.has_value();
}

// Only the hub could tell that a file of the right name has other contents, so the user gets to see what is taken.
void Downloads::note_copies() {
  std::string names;
  for (const std::string& name : std::exchange(copies_, {})) names += concat("\n  ", name);
  if (names.empty()) return;
  notes_to(observer_)(local_advice(
      concat("these files in ", models_dir_.root(), " are taken, by their names, in place of downloads:", names)));
}

void Downloads::spare_unless_needed(Item& item, const PartNames& needed, Families families) {
  const auto is_needed = [&](const std::string& path) { return may_hold(item.repository, path, needed, families); };
  if (std::ranges::none_of(item.files.weights, is_needed)) item.files.headers.merge(item.files.weights);
}

void Downloads::add_network(std::string& name, std::string_view part) {
  if (find_locally(name, part)) return;
  const std::optional<hub::Name> found = hub::name_in(name);
  if (!found) return;
  hub::Repository& repository = repository_of(*found);
  items_.push_back({name, repository, files_of_network(repository, found->path, part)});
}

void Downloads::add_networks_of(Request& request) {
  for (const Setting& setting : all_settings()) {
    if (setting.type == SettingType::model_file) add_network(setting.path(request), setting.name);
  }
  for (Lora& lora : request.loras) add_network(lora.path, "adapter");
}

int64_t Downloads::missing_bytes() const { return missing_bytes_of(wanted(false)); }

void Downloads::fetch(const std::function<void()>& check, Group* ranks) {
  const int64_t bytes = missing_bytes();
  note_copies();
  note_licences(false);
  if (bytes > 0) hub::check_room(bytes);
  if (check && all_agree(ranks, bytes > kLargeDownload && missing_bytes_of(wanted(true)) <= kLargeDownload)) {
    fetch_outlines();
    check();
  }
  download(wanted(false));
  for (Item& item : items_) point_at_files(item, false);
  // Commits are recorded last, so that an older one still works offline if this download is cut off.
  for (const auto& [name, repository] : repositories_) repository.remember();
}

void Downloads::fetch_outlines() {
  note_copies();
  note_licences(true);
  const Wanted whole = wanted(true);
  for (const auto& [repository, path] : whole) {
    if (repository->missing_bytes(path) <= kLargeDownload) continue;
    throw InputError(concat(repository->name(), "/", path, ": its header can't be read without all ",
                            format_bytes(static_cast<double>(repository->files().at(path).size)),
                            " of it. Run without --dry-run to download it"));
  }
  download(whole);
  for (Item& item : items_) point_at_files(item, true);
}

hub::Repository& Downloads::repository_of(const hub::Name& name) {
  const hub::Watcher watcher{observer_.on_note, observer_.stop};
  return repositories_.try_emplace(name.repository + "@" + name.revision, name, watcher).first->second;
}

void Downloads::note_licences(bool outlining) {
  if (std::exchange(has_noted_licences_, true)) return;
  std::set<const Family*> noted;
  for (const Item& item : items_) {
    const auto is_cached = [&item](const std::string& path) { return item.repository.is_cached(path); };
    if (std::ranges::all_of(item.files.weights, is_cached)) continue;
    for (const Family* family : item.families) {
      if (family->licence.empty() || noted.contains(family) ||
          !is_of(*family, item.repository, item.files, item.families, !outlining))
        continue;
      observer_.on_note(std::string(family->licence));
      noted.insert(family);
    }
  }
}

Downloads::Wanted Downloads::wanted(bool outlining) const {
  Wanted whole;
  for (const auto& [local, repository, files, families] : items_) {
    for (const std::string& path : files.small) whole.emplace(&repository, path);
    for (const std::string& path : files.weights) {
      if (!outlining || !hub::can_outline(path)) whole.emplace(&repository, path);
    }
    for (const std::string& path : files.headers) {
      if (!hub::can_outline(path)) whole.emplace(&repository, path);
    }
  }
  return whole;
}

void Downloads::download(const Wanted& files) const {
  const int64_t total = missing_bytes_of(files);
  if (total > 0)
    observer_.on_note(concat("downloading ", format_bytes(static_cast<double>(total)), " into ", hub::cache_root()));
  int64_t done = 0;
  // Other processes may have done some of the work, so completion is reported separately.
  const auto report = [&](int64_t bytes) {
    if (total > 0)
      observer_.on_progress({"download", static_cast<double>(std::clamp<int64_t>(bytes, 0, total - 1)), total});
  };
  for (const auto& [repository, path] : files) {
    const int64_t missing = repository->missing_bytes(path);
    const int64_t begun = repository->files().at(path).size - missing;
    repository->download(path, [&](int64_t bytes) { report(done + bytes - begun); });
    done += missing;
  }
  if (total > 0) observer_.on_progress({"download", static_cast<double>(total), total});
}

// Outlines must never get into the cache, so they lie in a folder of their own, with links to the other files.
void Downloads::point_at_files(Item& item, bool outlining) {
  hub::Repository& repository = item.repository;
  const fs::path snapshot = hub::cache_root() / repository.snapshot();
  std::set<std::string> all = item.files.headers;
  all.insert(item.files.small.begin(), item.files.small.end());
  all.insert(item.files.weights.begin(), item.files.weights.end());
  fs::path top = snapshot;
  if (!std::ranges::all_of(all, [&](const std::string& path) { return repository.is_cached(path); })) {
    top = outlines_.emplace_back(fs::temp_directory_path() / "outlines").folder() / repository.snapshot();
    for (const std::string& path : all) {
      fs::create_directories((top / path).parent_path());
      if (!repository.is_cached(path) && (outlining || item.files.headers.contains(path))) {
        hub::write_outline(repository, path, top / path);
      } else {
        fs::create_symlink(fs::absolute(snapshot / path), top / path);
      }
    }
  }
  item.path = item.files.path.empty() ? top : top / item.files.path;
}

Options downloaded(Options options, Families families, const Observer& observer) {
  Downloads downloads(observer);
  downloads.add_model(options, all_parts(), families);
  downloads.fetch();
  return options;
}

std::string downloaded(std::string name, std::string_view part, const Observer& observer,
                       const std::string& models_dir) {
  Downloads downloads(observer, models_dir);
  downloads.add_network(name, part);
  downloads.fetch();
  return name;
}

}  // namespace mutoscope
