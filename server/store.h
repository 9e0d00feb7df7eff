#pragma once

#include "database.h"
#include "formats/file.h"
#include "platform/descriptor.h"
#include "video.h"

namespace mutoscope::server {

// --data-dir: a row for each job, and a folder for its files. docs/formats.md describes it. A change is on the disk
// when its call returns. Whatever uses the rows is for one thread at a time.
class Store {
 public:
  // Takes the folder for this process alone, and clears away what belongs to no job.
  explicit Store(const std::string& folder);

  // Ids sort as they were made, so a list can go on after one that has been deleted.
  std::string new_id();
  void insert(const Video& video);
  // Of a row, all but the job itself may change.
  void update(const Video& video);
  void erase(const std::vector<std::string>& ids);
  // `clauses` follow WHERE.
  std::vector<Video> select(const std::string& clauses, const Database::Row& values = {});
  int64_t count(const std::string& condition, const Database::Row& values = {});

  std::string folder_of(const std::string& id) const { return folder_ + "/videos/" + id; }
  void write_file(const std::string& id, const std::string& name, std::string_view contents) const;
  // Makes the folder, or leaves only these in it.
  void keep_only(const std::string& id, const std::vector<std::string>& names) const;
  void remove_files(const std::string& id) const;

 private:
  void open_schema();
  void remove_orphans();
  void rebuild();
  void clear_log();

  std::string folder_;
  Descriptor lock_;
  std::optional<Database> database_;
  int64_t last_time_ = 0;             // in an id
  bool log_has_deleted_rows_ = true;  // as the last server may have left it
};

// Throws an InputError if there is no home.
std::string default_data_folder();

}  // namespace mutoscope::server
