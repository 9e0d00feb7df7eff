#pragma once

#include "fields.h"
#include "intake.h"
#include "preset_shelf.h"
#include "queue.h"

namespace mutoscope::server {

// Admission turns what a client has posted into jobs in the queue. A job's settings are, in rising precedence:
// 1. the server's defaults, a preset or a record
// 2. the other fields
// 3. a batch's values
struct Admission {
  struct Admitted {
    std::vector<Video> takes;  // A job that is no batch is its own only take.
    bool is_batch;
  };

  // Any thread may call `admit`. It queues all of the takes with their uploads, or throws and leaves nothing behind.
  Admitted admit(Fields fields) const;

  const Config& config;
  const Store& store;
  Queue& queue;
  Intake& intake;
  const PresetShelf& presets;

 private:
  struct Base;

  Base take_base(Fields& fields, const AdapterList& list) const;
  // `source` is the id of a video to extend, or null. The result has the names of the job's files.
  std::vector<std::string> store_uploads(const Fields& fields, const ordered_json& source, const std::string& id) const;
  Admitted check_takes(Fields& fields, std::vector<std::string>& ids) const;
};

}  // namespace mutoscope::server
