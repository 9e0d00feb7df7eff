#include "model_files/downloads.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "hub/environment.h"
#include "hub/outline.h"
#include "model_files/component.h"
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

bool may_hold(hub::Repository& repository, const std::string& path, const PartNames& parts, Families families) {
  if (repository.is_cached(path) || !hub::can_outline(path)) return true;
  const Staging staging(fs::temp_directory_path() / "outlines");
  const std::string outline = staging.folder() + "/weights";
  try {
    hub::write_outline(repository, path, outline);
    return std::ranges::any_of(parts::Contents::read(outline, families).components,
                               [&](const parts::Component& found) { return parts.contains(found.format->part); });
  } catch (const InputError&) {
    return true;  // The error is reported later, under the file's own name.
  }
}

}  // namespace

Downloads::Downloads(const Observer& observer) : observer_(observer) {
  observer_.on_note = notes_to(observer);
  if (!observer.on_progress) observer_.on_progress = [](const Progress&) {};
}

void Downloads::add_model(Options& options, const PartNames& needed, Families families) {
  if (const std::optional<hub::Name> name = hub::name_in(options.model)) {
    hub::Repository& repository = repository_of(*name);
    items_.push_back({options.model, repository, files_of_model(repository, name->path, needed, options, families)});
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
    add_network(path, part);
    if (is_idle && !can_go) spare_unless_needed(items_.back(), needed, families);
  }
}

void Downloads::spare_unless_needed(Item& item, const PartNames& needed, Families families) {
  const auto is_needed = [&](const std::string& path) { return may_hold(item.repository, path, needed, families); };
  if (std::ranges::none_of(item.files.weights, is_needed)) item.files.headers.merge(item.files.weights);
}

void Downloads::add_network(std::string& name, std::string_view part) {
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

void Downloads::fetch(const std::function<void()>& check, Group* ranks) {
  const int64_t bytes = missing_bytes_of(wanted(false));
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

Downloads::Wanted Downloads::wanted(bool outlining) const {
  Wanted whole;
  for (const auto& [local, repository, files] : items_) {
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

std::string downloaded(std::string name, std::string_view part, const Observer& observer) {
  Downloads downloads(observer);
  downloads.add_network(name, part);
  downloads.fetch();
  return name;
}

}  // namespace mutoscope
