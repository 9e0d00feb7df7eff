#include "store.h"

#include <array>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <iomanip>
#include <random>

#include "core/text.h"
#include "log.h"
#include "platform/machine.h"

namespace mutoscope::server {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kApplicationId = 0x4d75746f;  // "Muto"
constexpr int64_t kSchemaVersion = 2;
constexpr const char* kSchema = R"(CREATE TABLE videos (
  id TEXT PRIMARY KEY,
  model TEXT NOT NULL,
  created_at INTEGER NOT NULL,
  settings TEXT NOT NULL,
  loras TEXT NOT NULL,
  uploads TEXT NOT NULL,
  status TEXT NOT NULL,
  completed_at INTEGER,
  starts INTEGER NOT NULL,
  notes TEXT NOT NULL,
  error_code TEXT NOT NULL,
  error_message TEXT NOT NULL,
  frames INTEGER NOT NULL
) STRICT)";
// Version 2 adds these columns. A store of either version may have only some of them.
constexpr std::array kAddedTexts{"summary", "size", "fingerprint", "batch", "take", "outcome"};
constexpr std::array kAddedIntegers{"steps", "saved_steps"};
constexpr std::string_view kJobColumns =
    "id, model, created_at, settings, loras, uploads, frames, summary, size, fingerprint, batch, take";
constexpr std::string_view kStateColumns =
    "status, completed_at, starts, notes, error_code, error_message, steps, saved_steps";

// Every request waits for a rebuild, so a database of more bytes than this is rebuilt only when the server starts.
constexpr int64_t kMostRebuiltAtOnce = 16'000'000;

constexpr std::string_view kIdPrefix = "video_";
constexpr int kTimeDigits = 14;

[[noreturn]] void fail_to_write(const std::string& path, int error = errno) {
  const std::string message = concat(path, ": can't be written: ", system_message(error));
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) throw DiskFull(message);
  throw RunError(message);
}

void sync_path(const std::string& path) {
  const Descriptor file = Descriptor::open(path, Descriptor::Mode::read);
  if (!file || !file.sync()) fail_to_write(path);
}

void write_and_sync(const std::string& path, std::string_view contents) {
  const Descriptor file = Descriptor::open(path, Descriptor::Mode::truncate);
  if (!file || !file.write_at(0, contents) || !file.sync()) fail_to_write(path);
}

void make_folder(const std::string& path) {
  if (std::error_code error; !fs::create_directory(path, error) && error) fail_to_write(path, error.value());
}

// Prompts and videos are private, so a new folder is the user's alone.
Descriptor locked(const std::string& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  Descriptor lock = Descriptor::open(folder + "/lock", Descriptor::Mode::create, Descriptor::kPrivate);
  if (lock && lock.try_lock()) return lock;
  if (errno == EWOULDBLOCK)
    throw InputError(folder + ": another server is using it. Stop that one, or choose another --data-dir");
  throw InputError(concat(folder, ": can't be written: ", error ? error.message() : system_message(errno),
                          ". Choose another --data-dir"));
}

Database::Row state_of(const Video& video) {
  return {video.status,     video.completed_at ? Database::Value(*video.completed_at) : Database::Value(),
          video.starts,     text_of(video.notes),
          video.error_code, video.error_message,
          video.steps,      video.saved_steps};
}

Video video_of(const Database::Row& row) {
  const auto text = [&row](size_t column) { return std::get<std::string>(row[column]); };
  const auto* completed_at = std::get_if<int64_t>(&row[13]);
  return {.id = text(0),
          .status = text(12),
          .model = {text(1), text(9)},
          .created_at = std::get<int64_t>(row[2]),
          .completed_at = completed_at != nullptr ? std::optional(*completed_at) : std::nullopt,
          .starts = std::get<int64_t>(row[14]),
          .steps = std::get<int64_t>(row[18]),
          .saved_steps = std::get<int64_t>(row[19]),
          .settings = ordered_json::parse(text(3)),
          .loras = ordered_json::parse(text(4)),
          .frames = std::get<int64_t>(row[6]),
          .uploads = ordered_json::parse(text(5)).get<std::vector<std::string>>(),
          .notes = ordered_json::parse(text(15)).get<std::vector<std::string>>(),
          .error_code = text(16),
          .error_message = text(17),
          .summary = text(7),
          .size = text(8),
          .batch = text(10),
          .take = text(10).empty() ? ordered_json() : ordered_json::parse(text(11))};
}

// The result has the definition of each column that the table lacks.
std::vector<std::string> missing_columns(Database& database) {
  std::vector<std::string> missing;
  const auto look_for = [&](const char* column, const char* type) {
    if (database.number("SELECT count(*) FROM pragma_table_info('videos') WHERE name = ?", {column}) == 0)
      missing.push_back(concat(column, " ", type));
  };
  for (const char* column : kAddedTexts) look_for(column, "TEXT NOT NULL DEFAULT ''");
  for (const char* column : kAddedIntegers) look_for(column, "INTEGER NOT NULL DEFAULT 0");
  return missing;
}

// A migration happens whole or not at all. A new store starts from the schema of version 1.
void migrate(Database& database, bool is_new) {
  database.run("BEGIN");
  if (is_new) {
    database.run(kSchema);
    database.run("CREATE INDEX videos_by_status ON videos (status, id)");
    database.run("CREATE INDEX videos_by_completion ON videos (completed_at)");
    database.run(concat("PRAGMA application_id = ", kApplicationId));
  }
  for (const std::string& column : missing_columns(database)) database.run("ALTER TABLE videos ADD COLUMN " + column);
  database.run(concat("PRAGMA user_version = ", kSchemaVersion));
  database.run("COMMIT");
}

}  // namespace

Store::Store(const std::string& folder) : folder_(fs::absolute(folder).lexically_normal()), lock_(locked(folder_)) {
  if (folder_.ends_with('/')) folder_.pop_back();
  try {
    open_schema();
    remove_orphans();
  } catch (const DiskFull& error) {
    throw InputError(concat(error.what(), ". Make room on its disk, or choose another --data-dir"));
  } catch (const RunError& error) {
    throw InputError(concat(error.what(), ". Restore it from a backup, or choose another --data-dir. The videos in ",
                            folder_, "/videos are left as they are"));
  }
  const Database::Row last = database_->run("SELECT ifnull(substr(max(id), ?, ?), '') FROM videos",
                                            {std::ssize(kIdPrefix) + 1, int64_t{kTimeDigits}})[0];
  const auto& digits = std::get<std::string>(last[0]);
  std::from_chars(digits.data(), digits.data() + digits.size(), last_time_, 16);
}

void Store::open_schema() {
  const std::string path = folder_ + "/jobs.sqlite";
  Database& database = database_.emplace(path);
  const int64_t version = database.number("PRAGMA user_version");
  const bool is_new = version == 0 && database.number("SELECT count(*) FROM sqlite_schema") == 0;
  if (!is_new && database.number("PRAGMA application_id") != kApplicationId)
    throw InputError(path + ": is another program's database. Choose another --data-dir");
  if (version > kSchemaVersion)
    throw InputError(path + ": was written by a later version of Mutoscope. Upgrade, or choose another --data-dir");
  // With no rows, all of the videos would be taken for orphans.
  if (std::error_code error; is_new && fs::exists(folder_of(""), error) && !fs::is_empty(folder_of(""), error))
    throw RunError(path + ": is missing or empty, though there are videos");
  if (database.run("PRAGMA integrity_check(1)")[0][0] != Database::Value("ok")) throw RunError(path + ": is damaged");
  database.run("PRAGMA journal_mode = WAL");
  database.run("PRAGMA synchronous = FULL");
  database.run("PRAGMA secure_delete = ON");
  database.run("PRAGMA temp_store = MEMORY");  // SQLite's temporary files would lie outside the folder.
  if (version < kSchemaVersion || !missing_columns(database).empty()) migrate(database, is_new);
  if (!is_new) rebuild();
  clear_log();
  make_folder(folder_of(""));
  sync_path(folder_);
}

void Store::remove_orphans() {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_of(""), error)) {
    const std::string id = entry.path().filename();
    if (id.starts_with(kIdPrefix) && count("id = ?", {id}) == 0) remove_files(id);
  }
}

std::string Store::new_id() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  last_time_ = std::max<int64_t>(last_time_ + 1, std::chrono::duration_cast<std::chrono::microseconds>(now).count());
  std::random_device random;
  return concat(kIdPrefix, std::hex, std::setfill('0'), std::setw(kTimeDigits), last_time_, std::setw(8), random(),
                std::setw(8), random());
}

void Store::insert(const std::vector<Video>& videos) {
  database_->transact([&] {
    for (const Video& video : videos) insert_row(video);
  });
  clear_log();
}

void Store::insert_row(const Video& video) {
  Database::Row row{video.id,
                    video.model.names,
                    video.created_at,
                    text_of(video.settings),
                    text_of(video.loras),
                    text_of(video.uploads),
                    video.frames,
                    video.summary,
                    video.size,
                    video.model.fingerprint,
                    video.batch,
                    video.batch.empty() ? "" : text_of(video.take)};
  std::ranges::copy(state_of(video), std::back_inserter(row));
  database_->run(concat("INSERT INTO videos (", kJobColumns, ", ", kStateColumns,
                        ") VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)"),
                 row);
}

void Store::update(const Video& video) {
  Database::Row row = state_of(video);
  row.insert(row.end(), {text_of(video.settings), video.frames, video.summary, video.id});
  database_->run(concat("UPDATE videos SET (", kStateColumns,
                        ", settings, frames, summary, outcome) = (?,?,?,?,?,?,?,?,?,?,?,'') WHERE id = ?"),
                 row);
  clear_log();
}

void Store::set_steps(const std::string& id, int64_t steps) {
  database_->run("UPDATE videos SET steps = ? WHERE id = ?", {steps, id});
}

void Store::set_outcome(const Video& video) {
  const ordered_json outcome{
      {"settings", video.settings}, {"frames", video.frames}, {"summary", video.summary}, {"notes", video.notes}};
  database_->run("UPDATE videos SET outcome = ? WHERE id = ?", {text_of(outcome), video.id});
}

bool Store::take_outcome(Video& video) {
  const auto rows = database_->run("SELECT outcome FROM videos WHERE id = ? AND outcome != ''", {video.id});
  if (rows.empty()) return false;
  const ordered_json outcome = ordered_json::parse(std::get<std::string>(rows[0][0]));
  video.settings = outcome.at("settings");
  outcome.at("frames").get_to(video.frames);
  outcome.at("summary").get_to(video.summary);
  outcome.at("notes").get_to(video.notes);
  return true;
}

void Store::erase(const std::vector<std::string>& ids) {
  if (ids.empty()) return;
  log_has_deleted_rows_ = true;
  for (const std::string& id : ids) database_->run("DELETE FROM videos WHERE id = ?", {id});
  if (database_->number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") <= kMostRebuiltAtOnce)
    rebuild();
  clear_log();
}

// SQLite overwrites a deleted row, but not the stray copies that it may have left when it moved that row between pages.
void Store::rebuild() try { database_->run("VACUUM"); } catch (const RunError& error) {
  log_line("note: the database could not be rebuilt, which the next start tries again: ", error.what());
}

// The write-ahead log still has the pages that held a deleted prompt. If it can't be emptied now, for a full disk or
// for a backup that is reading, the next change tries again.
void Store::clear_log() {
  if (log_has_deleted_rows_) log_has_deleted_rows_ = !database_->empty_log();
}

std::vector<Video> Store::select(const std::string& clauses, const Database::Row& values) {
  std::vector<Video> videos;
  for (const Database::Row& row :
       database_->run(concat("SELECT ", kJobColumns, ", ", kStateColumns, " FROM videos WHERE ", clauses), values))
    videos.push_back(video_of(row));
  return videos;
}

int64_t Store::count(const std::string& condition, const Database::Row& values) {
  return database_->number("SELECT count(*) FROM videos WHERE " + condition, values);
}

void Store::write_file(const std::string& id, const std::string& name, std::string_view contents) const {
  make_folder(folder_of(id));
  write_and_sync(concat(folder_of(id), "/", name), contents);
  for (const std::string& folder : {folder_of(id), folder_of("")}) sync_path(folder);
}

bool Store::share_file(const std::string& from, const std::string& name, const std::string& to,
                       const std::string& new_name) const {
  make_folder(folder_of(to));
  const std::string source = concat(folder_of(from), "/", name);
  const std::string path = concat(folder_of(to), "/", new_name);
  std::error_code error;
  fs::create_hard_link(source, path, error);
  if (error) fs::copy_file(source, path, error);  // Some file systems have no links.
  if (error == std::errc::no_such_file_or_directory) return false;
  if (error) fail_to_write(path, error.value());
  for (const std::string& synced : {path, folder_of(to), folder_of("")}) sync_path(synced);
  return true;
}

void Store::write_preset(const std::string& file, std::string_view contents) const {
  make_folder(presets_folder());
  const std::string unfinished = presets_folder() + "/.unfinished";
  const std::string path = concat(presets_folder(), "/", file);
  write_and_sync(unfinished, contents);
  std::error_code error;
  fs::rename(unfinished, path, error);
  if (error) fail_to_write(path, error.value());
  for (const std::string& folder : {presets_folder(), folder_}) sync_path(folder);
}

void Store::keep_only(const std::string& id, const std::vector<std::string>& names) const {
  make_folder(folder_of(id));
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_of(id), ignored)) {
    if (std::ranges::count(names, entry.path().filename().string()) == 0) fs::remove_all(entry, ignored);
  }
}

// Files that can't be removed now are removed as orphans at the next start.
void Store::remove_files(const std::string& id) const {
  std::error_code ignored;
  if (id.starts_with(kIdPrefix) && id.find('/') == std::string::npos) fs::remove_all(folder_of(id), ignored);
}

std::string default_data_folder() {
  if (const std::string data = environment_variable("XDG_DATA_HOME"); !data.empty()) return data + "/mutoscope";
  if (const std::string home = environment_variable("HOME"); !home.empty()) return home + "/.local/share/mutoscope";
  throw InputError("there is no home folder to keep the jobs in. Name a folder with --data-dir");
}

}  // namespace mutoscope::server
