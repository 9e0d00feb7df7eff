#include "output/state_file.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/checksum.h"
#include "formats/json.h"

namespace mutoscope {
namespace {

constexpr std::string_view kStateEnding = ".state";
constexpr const char* kStateVersionKey = "mutoscope.state_version";
constexpr int kStateVersion = 1;
constexpr const char* kStateKey = "mutoscope.state";
constexpr const char* kChecksum = "checksum";
constexpr const char* kRunAgain = ". Delete it, and run the job again";

FreeNames names_of_states(const std::string& output) { return {concat(target_of(output), kStateEnding)}; }

Facts facts_in(const Json& object) {
  Facts facts;
  for (const auto& [key, value] : object.members()) facts[key] = value.string();
  return facts;
}

// The reader's own errors advise a new download, which is no remedy here.
Safetensors contents_of_state(const File& file) try { return read_safetensors(file); } catch (const InputError&) {
  file.refuse(concat("is damaged or cut short, or is not a run's state", kRunAgain));
}

}  // namespace

std::string text_of(const StateHeader& header) {
  const Machine& machine = header.machine;
  nlohmann::json all{{"run", header.run},
                     {"job", header.job},
                     {"settings", header.settings},
                     {"model", header.model},
                     {"resolved", header.resolved},
                     {"version", machine.version},
                     {"backend", machine.backend},
                     {"device", machine.device},
                     {"type", machine.type},
                     {"ranks", machine.ranks},
                     {"guidance_ranks", machine.guidance_ranks},
                     {"sequence_ranks", machine.sequence_ranks},
                     {"old_output", header.old_output},
                     {"tiles", header.tiles},
                     {"step", header.step},
                     {"sampled", header.is_sampled},
                     {"finished_frames", header.finished.frames},
                     {"finished_audio", header.finished.audio_length},
                     {"finished_checksums", header.finished.checksums}};
  if (header.rewritten_prompt) all["rewritten_prompt"] = *header.rewritten_prompt;
  if (header.predicted_frames) all["predicted_frames"] = *header.predicted_frames;
  return all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

StateHeader header_in(const std::string& text, const std::string& source) {
  const Json all = Json::parse(text, source);
  StateHeader header{
      .run = all["run"].string(),
      .job = all["job"].string(),
      .settings = facts_in(all["settings"]),
      .model = facts_in(all["model"]),
      .resolved = facts_in(all["resolved"]),
      .machine = {all["version"].string(), all["backend"].string(), all["device"].string(), all["type"].string(),
                  all["ranks"].dimension(), all["guidance_ranks"].dimension(), all["sequence_ranks"].dimension()},
      .old_output = all["old_output"].string(),
      .step = all["step"].integer(0, INT64_MAX),
      .is_sampled = all["sampled"].boolean(),
      .finished = {all["finished_frames"].integer(0, INT32_MAX), all["finished_audio"].integer(0, INT32_MAX)}};
  if (all["rewritten_prompt"]) header.rewritten_prompt = all["rewritten_prompt"].string();
  if (all["predicted_frames"]) header.predicted_frames = all["predicted_frames"].dimension();
  for (const auto& [codec, side] : all["tiles"].members()) header.tiles[codec] = side.dimension();
  for (const Json& sum : all["finished_checksums"].items())
    header.finished.checksums.push_back(sum.integer(0, UINT32_MAX));
  return header;
}

bool has_name_of_state(std::string_view path) { return path.ends_with(kStateEnding); }

std::vector<std::string> states_of(const std::string& output) {
  namespace fs = std::filesystem;
  const fs::path first = names_of_states(output).at(1);
  const std::string stem = first.stem();
  std::vector<std::pair<int64_t, std::string>> found;
  std::error_code error;
  for (fs::directory_iterator entry(first.has_parent_path() ? first.parent_path() : ".", error);
       entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string own = entry->path().stem();
    const bool is_numbered =
        own.starts_with(stem + "-") && own.find_first_not_of("0123456789", stem.size() + 1) == std::string::npos;
    if (!has_name_of_state(entry->path().native()) || (own != stem && !is_numbered)) continue;
    if (const std::optional<FileStatus> status = FileStatus::of(entry->path()); status && status->is_regular)
      found.emplace_back(status->modified_at, first.parent_path() / entry->path().filename());
  }
  std::ranges::sort(found, std::greater());
  std::vector<std::string> paths;
  paths.reserve(found.size());
  for (auto& [time, path] : found) paths.push_back(std::move(path));
  return paths;
}

StoredState read_state(const std::string& path, const std::stop_token& stop) {
  const uint64_t inode = FileStatus::of(path).value_or(FileStatus()).inode;
  const File file = File::open(path);
  auto [tensors, metadata] = contents_of_state(file);
  if (int version = 0; std::istringstream(metadata[kStateVersionKey]) >> version && version > kStateVersion)
    file.refuse("was written by a later version of Mutoscope. Upgrade to resume it");
  uint32_t sum = 0;
  const size_t length = file.contents().size() - sizeof sum;
  std::memcpy(&sum, file.read(length, sizeof sum).data(), sizeof sum);
  if (metadata[kStateVersionKey] != concat(kStateVersion) || tensors.erase(kChecksum) == 0)
    file.refuse(concat("is damaged, or is not a run's state", kRunAgain));
  if (checksum_of(file, length, stop) != sum) file.refuse(concat("is damaged: its checksum is wrong", kRunAgain));
  return {path, inode, header_in(metadata[kStateKey], path), std::move(tensors)};
}

// A file system without locks is no reason to refuse.
bool StateFile::adopt(const StoredState& stored) {
  Descriptor file = Descriptor::open(stored.path, Descriptor::Mode::update);
  if (!file) throw InputError(concat(stored.path, ": can't be written: ", system_message(errno)));
  if (!file.try_lock() && errno == EWOULDBLOCK) return false;
  if (FileStatus::of(stored.path).value_or(FileStatus()).inode != stored.inode) return false;
  lock_ = std::move(file);
  path_ = stored.path;
  return true;
}

// The new file is locked before it takes the name, so the state is never free while its run lasts. It holds the prompt
// even if the output doesn't, so only its owner can read it.
void StateFile::write(const StateHeader& header, std::vector<TensorEntry> entries,
                      const std::function<void(const Sink&)>& fill) {
  constexpr const char* kStaged = "state";
  const FreeNames names = names_of_states(output_);
  const std::string destination = path_.empty() ? names.first() : path_;
  const Staging staging(destination);
  Descriptor file =
      Descriptor::open(concat(staging.folder(), "/", kStaged), Descriptor::Mode::create, Descriptor::kPrivate);
  if (!file) fail_to_write(destination);
  file.try_lock();

  size_t position = 0;
  uint32_t sum = 0;
  const auto append = [&](std::string_view bytes) {
    if (!file.write_at(position, bytes)) fail_to_write(destination);
    position += bytes.size();
    sum = checksum_of(bytes, sum);
  };
  entries.push_back({kChecksum, {1}, DType::u32});
  append(safetensors_header(entries, {{kStateVersionKey, concat(kStateVersion)}, {kStateKey, text_of(header)}}));
  fill([&](const Tensor& tensor) { append(bytes_of(tensor)); });
  append({reinterpret_cast<const char*>(&sum), sizeof sum});
  if (!file.sync()) fail_to_write(destination);

  if (path_.empty()) {
    path_ = staging.publish(kStaged, names);
  } else {
    staging.publish({{kStaged, path_}});
  }
  lock_ = std::move(file);
}

void StateFile::remove() {
  if (!path_.empty()) std::remove(std::exchange(path_, {}).c_str());
  lock_ = Descriptor();
}

}  // namespace mutoscope
