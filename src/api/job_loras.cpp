#include "api/job_loras.h"

#include <algorithm>
#include "formats/integrity.h"
#include "hub/name.h"
#include "model_files/downloads.h"
#include "platform/descriptor.h"
#include "platform/machine.h"
#include "settings/loras.h"

namespace mutoscope {
namespace {

constexpr size_t kMostSpareFiles = 16;

}  // namespace

PipelineLoras::PipelineLoras(const ModelFolder& model, const Recipe& recipe, Networks& networks, const Options& options,
                             const Launch& launch)
    : model_(model),
      recipe_(recipe),
      options_(options),
      launch_(launch),
      bindings_(model, recipe, networks, options.adapter_mode),
      labels_(model.families()) {}

Adapter PipelineLoras::add(const std::string& name, AdapterOptions options, const Observer& observer) {
  const std::string path = downloaded(name, "adapter", observer, options_.models_dir);
  if (options.name.empty()) options.name = hub::name_of_cached(path);
  const AdapterReading reading{most_copied_under(options_.max_memory), launch_.use == Launch::Use::one_plan,
                               observer.stop};
  const AdapterFile file = read_or_identify(path, reading, model_.families());
  Adapter adapter = bindings_.add(file, options, reading, notes_to(observer));
  adapter.file = path;
  adapter.fingerprint = fingerprint_of({&file.source, 1});
  labels_.add(adapter, file);
  return adapter;
}

void PipelineLoras::remove(const Adapter& adapter, bool in_a_job) {
  bindings_.remove(adapter);
  labels_.remove(adapter);
  std::erase_if(own_, [&](const Binding& binding) { return binding.adapter.id == adapter.id; });
  bind(own_, in_a_job);
}

void PipelineLoras::bind(std::vector<Binding> bindings, bool in_a_job) {
  choose(std::move(bindings), in_a_job ? of_job_ : std::vector<Binding>(), !in_a_job);
  drop_spare_files();
}

std::vector<Binding> PipelineLoras::bound() const {
  return {bindings_.current().begin(), bindings_.current().begin() + std::ssize(own_)};
}

void PipelineLoras::use_for_job(const std::vector<Lora>& loras, const Observer& observer) {
  if (loras.empty() && of_job_.empty()) return;
  const auto adapter_of = [&](const Lora& lora) {
    const Cached& file = cached(lora, observer);
    std::ranges::for_each(file.notes, notes_to(observer));
    return file.adapter;
  };
  try {
    choose(own_, bindings_of(loras, adapter_of), true);
  } catch (const InputError& error) {
    drop_spare_files();
    Message blamed = error.message();
    blamed.setting = "loras";
    throw InputError(blamed);
  }
  drop_spare_files();
}

// A copy outlasts changes to its file, but stays in memory even while the other expert runs.
int64_t PipelineLoras::most_copied_under(std::optional<int64_t> budget) const {
  constexpr int64_t kNegligibleBytes = 64'000'000;
  const int64_t share = std::min(budget.value_or(INT64_MAX), available_memory()) / 16;
  const bool is_idle_for_half = launch_.use != Launch::Use::many_jobs && recipe_.experts().size() == 2;
  return is_idle_for_half ? std::min(share, kNegligibleBytes) : share;
}

const PipelineLoras::Cached& PipelineLoras::cached(const Lora& lora, const Observer& observer) {
  const std::string path = downloaded(lora.path, "adapter", observer, options_.models_dir);
  std::vector<std::string> files{path};
  for (const std::string& name : Folder(path).list()) files.push_back((Folder(path) / name).path());
  Cached entry{.version = concat(lora.name, " ", path), .bytes = 0};
  for (const std::string& file : files) {
    const FileStatus status = FileStatus::of(file).value_or(FileStatus());
    entry.version += concat(" ", status.inode, " ", status.size, " ", status.changed_at);
    entry.bytes += status.size;
  }
  if (const auto known = std::ranges::find(cache_, entry.version, &Cached::version); known != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, known);
    return cache_.front();
  }
  const auto keep_note = [&entry](const Message& note) { entry.notes.push_back(note); };
  entry.adapter = add(path, {.name = lora.name, .allow_unmatched = options_.allow_unmatched},
                      {.stop = observer.stop, .on_message = keep_note});
  return cache_.emplace_front(std::move(entry));
}

void PipelineLoras::choose(std::vector<Binding> own, std::vector<Binding> of_job, bool applies) {
  std::vector<Binding> previous = bindings_.current();
  std::vector<Binding> all = own;
  all.insert(all.end(), of_job.begin(), of_job.end());
  if (recipe_.experts().size() == 2) labels_.aim_pairs(all);
  labels_.stage_in_context(all);
  bindings_.choose(std::move(all));
  try {
    if (applies) bindings_.apply_to_all();
  } catch (...) {
    bindings_.choose(std::move(previous));  // The next step puts the weights back.
    throw;
  }
  own_ = std::move(own);
  of_job_ = std::move(of_job);
}

void PipelineLoras::drop_spare_files() {
  int64_t bytes = 0;
  size_t count = 0;
  cache_.remove_if([&](const Cached& file) {
    if (std::ranges::any_of(of_job_, [&file](const Binding& one) { return one.adapter.id == file.adapter.id; }))
      return false;
    bytes += file.bytes;
    if (++count <= kMostSpareFiles && bytes <= launch_.spare_lora_bytes) return false;
    bindings_.remove(file.adapter);
    labels_.remove(file.adapter);
    return true;
  });
}

}  // namespace mutoscope
