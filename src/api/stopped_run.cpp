#include "api/stopped_run.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"
#include "output/state_search.h"
#include "settings/job_form.h"

namespace mutoscope {
namespace {

Setup job_in_state(const StoredState& state) try {
  Json::parse(state.header.job, "its job");  // This parser bounds the nesting depth.
  return read_form(nlohmann::ordered_json::parse(state.header.job)).values;
} catch (const std::exception& error) {
  throw InputError(concat(state.path, ": holds a job that this version can't read: ", error.what()));
}

// The state's folder may have moved. An output elsewhere counts only if it is a link that leads to this state.
std::string output_of_state(const std::string& state, const std::filesystem::path& stored) {
  const auto is_the_state = [&](const std::string& path) {
    std::error_code error;
    return std::filesystem::equivalent(path, state, error);
  };
  const std::string beside = std::filesystem::path(state).replace_filename(stored.filename());
  for (const std::string& output : {beside, stored.native()}) {
    if (std::ranges::any_of(states_of(output), is_the_state)) return output;
  }
  throw InputError(concat(state, ": has been renamed. Give it the name of its output, with .state added"));
}

}  // namespace

StoppedRun stopped_run(const std::string& output, const std::stop_token& stop) {
  const bool names_state = has_name_of_state(output);
  const std::vector<std::string> paths = names_state ? std::vector{output} : states_of(output);
  if (paths.empty()) refuse_for_lack_of_state(output);
  const StoredState state = read_state(paths[0], stop);
  Setup job = job_in_state(state);
  job.request.output = names_state ? output_of_state(output, job.request.output) : output;
  job.request.resume = true;
  // "auto" might choose otherwise now. A GPU is chosen again if it is still there, and the job can do without it.
  const Machine& machine = state.header.machine;
  job.options.type = machine.type;
  if (machine.backend != "cuda" && machine.backend != "vulkan") job.options.backend = machine.backend;
  return {std::move(job), machine.ranks, machine.guidance_ranks, machine.sequence_ranks};
}

Setup stopped_job(const std::string& output) { return stopped_run(output, {}).job; }

}  // namespace mutoscope
