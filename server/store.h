#pragma once

#include "database.h"
#include "formats/file.h"
#include "platform/descriptor.h"
#include "video.h"

namespace mutoscope::server {

// A Store is the --data-dir, with a row for each job and a folder for its files. docs/formats.md describes it. A change
// is on the disk when its call returns. Only one thread at a time may call the functions that use the rows.
class Store {
 public:
  // The constructor locks the folder for this process, and removes the files that belong to no job.
  explicit Store(const std::string& folder);

  // Ids sort in the order of their creation, so a listing can go on after an id that has been deleted.
  std::string new_id();
  // Either all of the videos are added, or none is.
  void insert(const std::vector<Video>& videos);
  // `update` writes only the job's state. The columns that describe the job itself never change.
  void update(const Video& video);
  void set_steps(const std::string& id, int64_t steps);
  // A job's outcome is what it will show once it is completed. It is set aside until the next `update`, since a saved
  // state is for the job as it was posted. `take_outcome` gives it to `video`, and returns false if there is none.
  void set_outcome(const Video& video);
  bool take_outcome(Video& video);
  void erase(const std::vector<std::string>& ids);
  // `clauses` follow WHERE.
  std::vector<Video> select(const std::string& clauses, const Database::Row& values = {});
  int64_t count(const std::string& condition, const Database::Row& values = {});

  std::string folder_of(const std::string& id) const { return folder_ + "/videos/" + id; }
  void write_file(const std::string& id, const std::string& name, std::string_view contents) const;
  // Job `to` gets a link to a file of job `from`, or else a copy, so either job can be deleted. The result is false if
  // the file is gone.
  bool share_file(const std::string& from, const std::string& name, const std::string& to,
                  const std::string& new_name) const;
  // `keep_only` creates the job's folder if it is missing, and removes all files in it except `names`.
  void keep_only(const std::string& id, const std::vector<std::string>& names) const;
  void remove_files(const std::string& id) const;

  std::string presets_folder() const { return folder_ + "/presets"; }
  // The file is replaced whole or not at all. Only one thread at a time may call this.
  void write_preset(const std::string& file, std::string_view contents) const;

 private:
  void insert_row(const Video& video);
  void open_schema();
  void remove_orphans();
  void rebuild();
  void clear_log();

  std::string folder_;
  Descriptor lock_;
  std::optional<Database> database_;
  int64_t last_time_ = 0;             // This is the time in the latest id.
  bool log_has_deleted_rows_ = true;  // The last server may have left deleted rows in the log.
};

// `default_data_folder` throws an InputError if neither XDG_DATA_HOME nor HOME is set.
std::string default_data_folder();

}  // namespace mutoscope::server
