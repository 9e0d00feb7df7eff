#include "batch/finished_takes.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "batch/take_files.h"
#include "core/text.h"
#include "formats/frame_names.h"
#include "formats/json.h"
#include "formats/staging.h"
#include "settings/job_form.h"
#include "settings/table.h"

namespace mutoscope {
namespace {

constexpr const char* kListVersionKey = "mutoscope_batch";
constexpr int kListVersion = 1;

std::string text_of_json(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
}

std::string stamp_of_file(const std::string& path) {
  const std::optional<FileStatus> status = FileStatus::of(path);
  return status ? concat(" ", status->size, " ", status->modified_at) : " missing";
}

std::string stamp_of_output(const std::string& path, int64_t frames) {
  std::string stamp = stamp_of_file(destination_of(path, 0));
  for (int64_t frame = 1; frame < frames && destination_of(path, frame) != path; ++frame)
    stamp = digest(concat(stamp, stamp_of_file(destination_of(path, frame))));
  return digest(stamp);
}

}  // namespace

FinishedTakes::FinishedTakes(const std::string& first_output) {
  if (first_output.empty()) return;
  path_ = first_output + ".batch";
  if (!FileStatus::of(path_)) return;
  try {
    const Json list = Json::parse(File::open(path_));
    list[kListVersionKey].integer(kListVersion, kListVersion);
    for (const auto& [key, take] : list["takes"].members()) {
      entries_[key] = {take["output"].string(),
                       take["stamp"].string(),
                       take["width"].dimension(),
                       take["height"].dimension(),
                       take["frames"].integer(0, 2 * kMostFrames),
                       take["fps"].number()};
    }
  } catch (const InputError&) {
    // The file is not ours to replace or to remove.
    entries_.clear();
    path_.clear();
  }
}

std::string FinishedTakes::key_of(const Setup& setup) {
  Setup same = setup;
  same.request.save_every.reset();
  std::string text = text_of_json(form_of(same));
  for (const std::string& file : files_read_by(setup)) {
    if (!file.ends_with(".batch")) text += stamp_of_file(file);
  }
  return digest(text);
}

std::optional<Report> FinishedTakes::find(const std::string& key, const Request& request) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  const Entry& entry = found->second;
  if (entry.stamp != stamp_of_output(entry.output, entry.frames) || !(entry.fps > 0)) return std::nullopt;
  Report report{.settings = request, .frames = entry.frames, .width = entry.width, .height = entry.height};
  report.settings.output = entry.output;
  report.settings.fps = entry.fps;
  return report;
}

void FinishedTakes::add(const std::string& key, const Report& report) try {
  if (path_.empty()) return;
  const std::string& output = report.settings.output;
  entries_[key] = {output,        stamp_of_output(output, report.frames), report.width, report.height,
                   report.frames, report.settings.fps.value_or(0)};
  nlohmann::ordered_json list{{kListVersionKey, kListVersion}};
  for (const auto& [name, entry] : entries_) {
    list["takes"][name] = {{"output", entry.output}, {"stamp", entry.stamp},   {"width", entry.width},
                           {"height", entry.height}, {"frames", entry.frames}, {"fps", entry.fps}};
  }
  OutputFile file(path_);
  file.write(text_of_json(list));
  file.publish();
} catch (const Error&) {
  return;
}

void FinishedTakes::remove() const {
  std::error_code absent;
  if (!path_.empty()) std::filesystem::remove(path_, absent);
}

}  // namespace mutoscope
