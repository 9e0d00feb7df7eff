#include "output/state_search.h"

#include <filesystem>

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

void refuse_for_lack_of_state(const std::string& output) {
  if (is_file(output)) throw InputError(output + ": is already whole, and no run has left a state to resume");
  throw InputError(concat(output, ": no run has left a state to resume. Give the output as the run had it, or the ",
                          ".state file beside it"));
}

std::string resume_command(const std::string& output, const std::string& path, int64_t ranks) {
  const std::string& name = !output.empty() && states_of(output).size() == 1 ? output : path;
  return concat(ranks > 1 ? concat("mpirun -n ", ranks, " ") : "", "mutoscope resume ",
                shell_word(name.starts_with('-') ? "./" + name : name));
}

}  // namespace mutoscope
