#include "saved_work.h"

#include <filesystem>

#include "core/text.h"
#include "formats/paths.h"
#include "output/journal.h"
#include "output/state_file.h"

namespace mutoscope::server {
namespace {

std::string output_of_job(const Store& store, const Video& video) {
  return concat(store.folder_of(video.id), "/", kVideoFile);
}

}  // namespace

void keep_saved_work(const Store& store, const Video& video) {
  const std::string output = output_of_job(store, video);
  std::vector<std::string> names = video.uploads;
  if (const std::vector<std::string> states = states_of(output); !states.empty()) {
    // An older state is one that an earlier run could not use.
    names.push_back(std::filesystem::path(states[0]).filename());
    for (const std::string& journal : Journal::left_beside(output))
      names.push_back(std::filesystem::path(journal).filename());
  }
  store.keep_only(video.id, names);
}

bool has_its_results(const Store& store, const Video& video) {
  return is_file(output_of_job(store, video)) && is_file(concat(store.folder_of(video.id), "/", kThumbnailFile));
}

void keep_results(const Store& store, const Video& video) {
  std::vector<std::string> names = video.uploads;
  names.insert(names.end(), {kVideoFile, kThumbnailFile});
  store.keep_only(video.id, names);
}

int64_t saved_steps_of(const Store& store, const Video& video) try {
  const std::vector<std::string> states = states_of(output_of_job(store, video));
  return states.empty() ? 0 : read_state(states[0], {}).header.step;
} catch (const Error&) {
  return 0;
}

}  // namespace mutoscope::server
