#include "output/run_state.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "core/text.h"
#include "output/state_search.h"
#include "settings/record.h"

namespace mutoscope {
namespace {

std::string version_of_output(const std::string& path) {
  const std::optional<FileStatus> status = FileStatus::of(path);
  return status ? concat(status->size, " ", status->modified_at) : "";
}

std::string ranks_of(const Machine& machine) {
  if (machine.ranks == 1) return "one rank";
  return concat(machine.ranks, " ranks with --guidance-ranks ", machine.guidance_ranks, " --sequence-ranks ",
                machine.sequence_ranks);
}

// The result says how the earlier run differed, and is empty if it did not.
std::string change_between(const Machine& earlier, const Machine& own) {
  if (earlier.backend != own.backend) return concat("ran on the back end ", quote(earlier.backend));
  if (earlier.type != own.type) return concat("ran with the type ", quote(earlier.type));
  if (ranks_of(earlier) != ranks_of(own)) return "ran on " + ranks_of(earlier);
  if (earlier.version != own.version) return concat("was made by version ", quote(earlier.version));
  return earlier.device == own.device ? "" : concat("ran on ", quote(earlier.device));
}

}  // namespace

RunState::RunState(const Request& request, StateHeader own, const Ranks& ranks, NoteSink note,
                   const std::stop_token& stop)
    : output_(request.output),
      must_resume_(request.resume),
      ranks_(ranks),
      note_(std::move(note)),
      header_(std::move(own)),
      file_(output_),
      is_on_(ranks.agree(output_.empty() ? 0 : 1) == 1) {
  if (!is_on_ && must_resume_) throw InputError(message("{resume} needs the {output} of the run that was stopped"));
  if (!is_on_) return;
  std::optional<StoredState> found;
  if (ranks.leads()) {
    std::random_device random;
    header_.run = concat(std::hex, random(), "-", random());
    header_.old_output = version_of_output(output_);
    found = find_state(request, header_, file_, note_, stop);
  }
  const std::string text = first_ranks_text(ranks.everyone(), found ? text_of(found->header) : "");
  if (text.empty()) return;
  StateHeader saved = header_in(text, output_);
  // The files may have moved, so later states have this run's paths.
  saved.job = header_.job;
  if (!must_resume_) saved.old_output = header_.old_output;
  earlier_machine_ = std::exchange(saved.machine, header_.machine);
  header_ = std::move(saved);
  if (found) stored_ = std::move(found->tensors);
  resumes_ = true;
}

void RunState::begin() {
  if (header_.step == 0) write(header_, {}, [](const StateFile::Sink&) {});
}

void RunState::settle(Facts resolved, const TileSides& tiles, int64_t steps) {
  if (!is_on_) return;
  steps_ = steps;
  if (header_.step > 0) {
    std::optional<Message> other = other_setting(header_.resolved, resolved);
    if (!other && header_.step > steps) other = message("more {steps}");
    if (ranks_.leads() && other) {
      const Message cause = message("was saved by a job with ", *other, ", so the model's defaults have changed");
      if (must_resume_) throw InputError(message(path(), ": ", cause, ". Restore its configs, or run the job again"));
      note_(message("the run starts anew, since its state ", cause));
    }
    if (ranks_.agree(other ? 1 : 0) == 1) {
      std::tie(header_.step, header_.is_sampled, header_.finished) = std::tuple(0, false, Journal::Mark());
      stored_.clear();
    } else if (ranks_.leads()) {
      note_resuming(tiles);
    }
  }
  header_.resolved = std::move(resolved);
  header_.tiles = tiles;
  begin();
}

void RunState::note_resuming(const TileSides& tiles) const {
  note_(header_.is_sampled ? "resuming from the saved state, with only the decoding left"
                           : concat("resuming from the saved state, after step ", header_.step, " of ", steps_));
  std::string change = change_between(earlier_machine_, header_.machine);
  if (change.empty() && tiles != header_.tiles) change = "had the memory for larger tiles in the VAE";
  if (!change.empty())
    note_(concat("the stopped run ", change, ", so the bits may differ from those of an undisturbed run"));
}

// A run that is killed just after it has published its output finds its own record there.
bool RunState::would_replace_later_output(const std::string& record, const std::stop_token& stop) const {
  const std::string version = version_of_output(output_);
  if (!must_resume_ || version.empty() || version == header_.old_output) return false;
  const auto job_in = [](const std::string& text) {
    nlohmann::ordered_json job = parse_record(text);
    if (job.is_object()) job.erase("attention_reached");
    return job;
  };
  try {
    return record.empty() || job_in(read_record(output_, stop).value_or("")) != job_in(record);
  } catch (const InputError&) {
    return true;
  }
}

bool RunState::write(const StateHeader& header, const std::vector<TensorEntry>& entries,
                     const std::function<void(const StateFile::Sink&)>& fill) {
  if (!is_on_ || !ranks_.leads()) return false;
  try {
    file_.write(header, entries, fill);
  } catch (const RunError& failure) {
    note_failure(failure.what());
    return false;
  }
  if (&header != &header_) header_ = header;
  return true;
}

void RunState::note_failure(const std::string& cause) {
  if (std::exchange(has_noted_failure_, true)) return;
  note_(message("the run's state could not be saved, so a stop may lose more work", local_advice(". " + cause)));
}

void RunState::end() {
  file_.remove();
  is_on_ = false;
}

void RunState::finish() {
  const bool has_made_its_job = is_on_ && ranks_.leads();
  end();
  if (has_made_its_job) remove_states_of_job(output_, header_);
}

// A command that ends a message can be copied as it is, and one for `decode` keeps that place.
Message RunState::with_advice(const Error& error) const {
  Message whole = error.message();
  if (path().empty()) return whole;
  const bool has_steps = header_.step > 0 && !header_.is_sampled && steps_ > 0;
  const std::string start = concat(". To go on", has_steps ? concat(" after step ", header_.step, " of ", steps_) : "");
  const std::string command = resume_command(output_, path(), ranks_.count());
  const auto place = std::ranges::find_if(whole.parts, [](const Message::Part& part) {
    return part.is_local && part.text.find("mutoscope decode") != std::string::npos;
  });
  const std::string advice =
      place == whole.parts.end() ? concat(start, ": ", command) : concat(start, ", run `", command, "`");
  whole.parts.insert(place, {.text = advice, .is_local = true});
  return whole;
}

void RunState::rethrow() {
  const auto end_if_worthless = [this] {
    if (header_.step == 0 && !resumes_) end();
  };
  try {
    throw;
  } catch (const Cancelled& stop) {
    throw Cancelled(with_advice(stop));
  } catch (const RunError& failure) {
    end_if_worthless();
    if (path().empty()) throw;
    throw RunError(with_advice(failure));
  } catch (...) {
    end_if_worthless();
    throw;
  }
}

}  // namespace mutoscope
