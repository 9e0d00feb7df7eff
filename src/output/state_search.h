#pragma once

#include <optional>
#include <string>

#include "output/state_file.h"

// These functions tell whether a state belongs to a job.
namespace mutoscope {

// The result ends the sentence "The job that saved this state had ...". It is nullopt if the settings are the same.
std::optional<Message> other_setting(const Facts& saved, const Facts& own);

// The result is the state that the job `own` has left beside the request's output, which `file` then holds. Any other
// state there gets a note. If the request must resume and can't, an InputError says why.
std::optional<StoredState> find_state(const Request& request, const StateHeader& own, StateFile& file,
                                      const NoteSink& note, const std::stop_token& stop);

// The job `own` has made its video, so any other state that it has left beside `output` goes, with its journal.
void remove_states_of_job(const std::string& output, const StateHeader& own);

// The message names the states that other outputs have in that folder.
[[noreturn]] void refuse_for_lack_of_state(const std::string& output);

// The command goes on from the state at `path`, which is one of those of `output`.
std::string resume_command(const std::string& output, const std::string& path, int64_t ranks);

}  // namespace mutoscope
