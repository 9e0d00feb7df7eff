#pragma once

#include <mutex>

#include "adapters.h"
#include "mutoscope/presets.h"
#include "store.h"

namespace mutoscope::server {

// A PresetShelf holds the presets that suit the served model. Some are built in or the operator's, and clients save the
// others in the data folder. Any thread may use it.
class PresetShelf {
 public:
  PresetShelf(const Config& config, const Store& store) : config_(config), store_(store) {}

  // The result is the list of GET /v1/presets.
  ordered_json entries(const AdapterList& list) const;
  // A job with this preset starts from the result. A client's preset goes on top of the server's defaults, and any
  // other takes their place. An unknown name throws a Refusal.
  Preset find(const std::string& name, const AdapterList& list) const;

  // `values` has a job's fields, and perhaps a `title`. `fps` turns `seconds` into frames, unless `values` has its own.
  // The result is the preset's entry in the list.
  ordered_json save(const std::string& name, ordered_json values, double fps, const AdapterList& list);
  void remove(const std::string& name);

 private:
  std::vector<Preset> provided(const AdapterList& list) const;
  std::string path_of(const std::string& name) const;
  std::vector<std::string> saved_names() const;
  // The result is null unless a preset of this name was saved for the served model, and can be read.
  ordered_json saved_entry(const std::string& name) const;

  const Config& config_;
  const Store& store_;
  std::mutex saving_;
};

}  // namespace mutoscope::server
