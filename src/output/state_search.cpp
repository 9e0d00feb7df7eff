#include "output/state_search.h"

#include <filesystem>
#include <ranges>
#include <set>

#include "core/text.h"
#include "formats/paths.h"
#include "settings/table.h"

namespace mutoscope {
namespace {

// Of several states, the one that comes closest to the job gives the cause of a refusal.
struct Mismatch {
  enum class Kind : uint8_t { job, file, unusable };

  Kind kind;
  Message cause;
};

std::optional<std::string> first_difference(const Facts& saved, const Facts& own) {
  for (const auto& [one, other] : {std::tie(saved, own), std::tie(own, saved)}) {
    for (const auto& [key, value] : one) {
      if (!other.contains(key) || other.at(key) != value) return key;
    }
  }
  return std::nullopt;
}

// A part that only one run could read, such as a text encoder that was not downloaded, is no part of the job.
std::optional<std::string> other_part(const Facts& saved, const Facts& own) {
  for (const auto& [part, fingerprint] : own) {
    if (saved.contains(part) && saved.at(part) != fingerprint) return part;
  }
  return std::nullopt;
}

std::optional<Mismatch> mismatch_of(const StoredState& stored, const StateHeader& own, bool must_resume) {
  using enum Mismatch::Kind;
  const StateHeader& saved = stored.header;
  const auto had = [&](const Message& what) { return message(stored.path, ": was saved by a job with ", what); };
  if (const std::optional<std::string> key = first_difference(saved.settings, own.settings)) {
    const Setting* setting = find_setting(*key);
    const bool is_a_file = setting != nullptr && (setting->names_a_file() || setting->type == SettingType::lora);
    return Mismatch{is_a_file ? file : job, had(*other_setting(saved.settings, own.settings))};
  }
  if (const std::optional<std::string> part = other_part(saved.model, own.model))
    return Mismatch{file, had(concat("another model: the ", *part, " differs"))};
  // Whoever asks anew for another type wants a video in that type.
  if (!must_resume && saved.machine.type != own.machine.type) return Mismatch{job, had(message("another {type}"))};
  return std::nullopt;
}

std::string states_in_folder_of(const std::string& output) {
  namespace fs = std::filesystem;
  constexpr size_t kMostNamed = 5;
  const fs::path folder = fs::path(output).parent_path();
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (has_name_of_state(entry->path().native()) && is_file(entry->path()))
      names.insert(folder / entry->path().filename());
  }
  std::string list;
  for (const std::string& name : names | std::views::take(kMostNamed))
    list += concat(list.empty() ? "" : ", ", quote(name));
  return names.size() > kMostNamed ? list + " and more" : list;
}

}  // namespace

std::optional<Message> other_setting(const Facts& saved, const Facts& own) {
  const std::optional<std::string> key = first_difference(saved, own);
  if (!key) return std::nullopt;
  if (*key == "loras") return Message("other LoRAs, or other strengths");
  const Setting* setting = find_setting(*key);
  if (setting == nullptr && find_option(*key) == nullptr) return Message(concat("another ", quote(*key)));
  if (setting == nullptr || !setting->names_a_file()) return message("another ", mention(*key));
  return message("another ", mention(*key), ", or that file has since changed or moved");
}

std::optional<StoredState> find_state(const Request& request, const StateHeader& own, StateFile& file,
                                      const NoteSink& note, const std::stop_token& stop) {
  std::optional<Mismatch> closest;
  for (const std::string& path : states_of(request.output)) {
    std::optional<Mismatch> mismatch;
    std::string advice;
    try {
      StoredState stored = read_state(path, stop);
      mismatch = mismatch_of(stored, own, request.resume);
      if (!mismatch) {
        StateFile claimed(request.output);
        if (!claimed.adopt(stored)) throw InputError(path + ": belongs to a run that is still going. Stop that first");
        Journal::check(request.output, stored.header.run, stored.header.finished, path, stop);
        file = std::move(claimed);
        return stored;
      }
      advice = ". To finish that job: " + resume_command("", path, stored.header.machine.ranks);
    } catch (const InputError& error) {
      mismatch = {Mismatch::Kind::unusable, error.message()};
    } catch (const FileChanged& error) {
      mismatch = {Mismatch::Kind::unusable, error.message()};
    }
    if (!request.resume) {
      note(message("an earlier run's state is not used, and stays where it is",
                   local_advice(concat(". ", mismatch->cause.text(), advice))));
    }
    if (!closest || mismatch->kind > closest->kind) closest = mismatch;
  }
  if (!request.resume) return std::nullopt;
  if (!closest) refuse_for_lack_of_state(request.output);
  if (closest->kind == Mismatch::Kind::unusable) throw InputError(closest->cause);
  throw InputError(message(closest->cause, ". Give the run's own files and settings, or run the job again"));
}

void remove_states_of_job(const std::string& output, const StateHeader& own) {
  for (const std::string& path : states_of(output)) {
    try {
      const StoredState stored = read_state(path, {});
      StateFile file(output);
      if (mismatch_of(stored, own, false) || stored.header.resolved != own.resolved || !file.adopt(stored)) continue;
      file.remove();
      Journal::remove(output, stored.header.run);
    } catch (const Error&) {
      continue;  // Nothing tells whose a damaged state is.
    }
  }
}

void refuse_for_lack_of_state(const std::string& output) {
  const std::string others = states_in_folder_of(output);
  const std::string hint = others.empty() ? "" : ". Its folder has these, which can be resumed by name: " + others;
  if (is_file(output))
    throw InputError(concat(output, ": is already whole, and no run has left a state to resume", hint));
  if (output.find("{seed}") != std::string::npos || output.find("{n}") != std::string::npos)
    throw InputError(
        concat(output, ": names the takes of a batch. To finish them all, run the batch's command again", hint));
  throw InputError(concat(output, ": no run has left a state to resume",
                          others.empty() ? ". Give the output as the run had it, or the .state file beside it" : hint));
}

std::string resume_command(const std::string& output, const std::string& path, int64_t ranks) {
  const std::string& name = !output.empty() && states_of(output).size() == 1 ? output : path;
  return concat(ranks > 1 ? concat("mpirun -n ", ranks, " ") : "", "mutoscope resume ",
                shell_word(name.starts_with('-') ? "./" + name : name));
}

}  // namespace mutoscope
