#include "output/journal.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>

#include "core/stop.h"
#include "core/text.h"
#include "formats/checksum.h"
#include "formats/disk_tensor.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMark = ".unfinished";
constexpr const char* kStagedName = "journal";
constexpr const char* kRunKey = "mutoscope.run";

// The result has the tensors of the journal that `run` has left, and is empty if there is none.
std::map<std::string, StoredTensor> journal_of(const std::string& output, const std::string& run) {
  for (const std::string& path : Journal::left_beside(output)) {
    try {
      auto [tensors, metadata] = read_safetensors(File::open(path));
      if (metadata[kRunKey] == run && tensors.contains(kUnfinishedLatents) && tensors.contains(kFinishedFrames))
        return std::move(tensors);
    } catch (const InputError&) {
      continue;  // The file only has a journal's name.
    }
  }
  return {};
}

// `latents` is [1, channels, length, ...]. The result is its bytes at one channel and moment.
std::string_view moment_of(const StoredTensor& latents, int64_t channel, int64_t moment) {
  const int64_t bytes = latents.bytes() / latents.shape[1] / latents.shape[2];
  return latents.file.contents().substr(latents.offset + (channel * latents.shape[2] + moment) * bytes, bytes);
}

std::optional<std::vector<uint32_t>> checksums_of(const std::map<std::string, StoredTensor>& journal,
                                                  const Journal::Mark& mark, const std::stop_token& stop) {
  const auto holds = [](const StoredTensor& latents, int64_t length) {
    return latents.shape.size() > 3 && latents.bytes() > 0 && latents.shape[2] >= length;
  };
  const StoredTensor& video = journal.at(kUnfinishedLatents);
  if (!holds(video, mark.frames)) return std::nullopt;
  std::vector<uint32_t> sums{0};
  for (int64_t frame = 0; frame < mark.frames; ++frame) {
    throw_if_stopped(stop);
    for (int64_t channel = 0; channel < video.shape[1]; ++channel)
      sums[0] = checksum_of(moment_of(video, channel, frame), sums[0]);
    video.finish_reading();
  }
  if (!journal.contains(kAudioLatents)) return sums;
  const StoredTensor& audio = journal.at(kAudioLatents);
  if (!holds(audio, mark.audio_length)) return std::nullopt;
  for (int64_t channel = 0; channel < audio.shape[1]; ++channel) {
    uint32_t& sum = sums.emplace_back();
    for (int64_t moment = 0; moment < mark.audio_length; ++moment)
      sum = checksum_of(moment_of(audio, channel, moment), sum);
    audio.finish_reading();
  }
  return sums;
}

}  // namespace

bool has_room_beside(const std::string& output, int64_t bytes) {
  std::error_code error;
  const fs::space_info space = fs::space(fs::absolute(target_of(output), error).parent_path(), error);
  return space.capacity == 0 || std::cmp_greater_equal(space.available, bytes);
}

FreeNames tensor_names_beside(const std::string& output, std::string mark) {
  fs::path path = target_of(output);
  std::string stem = path.stem();
  std::erase(stem, '%');
  return {path.replace_filename(stem + ".safetensors"), std::move(mark), output};
}

std::vector<std::string> Journal::left_beside(const std::string& output) {
  const fs::path folder = fs::path(target_of(output)).parent_path();
  const std::string ending = concat(kMark, ".safetensors");
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().native().ends_with(ending)) continue;
    const Descriptor file = Descriptor::open(entry->path(), Descriptor::Mode::read);
    if (file && (file.try_lock(Descriptor::Lock::shared) || errno != EWOULDBLOCK))
      paths.push_back(folder / entry->path().filename());
  }
  std::ranges::sort(paths);
  return paths;
}

Journal::~Journal() {
  if (!path_.empty() && !is_kept_) std::remove(path_.c_str());
}

void Journal::check(const std::string& output, const std::string& run, const Mark& mark, const std::string& state,
                    const std::stop_token& stop) {
  if (mark.frames == 0) return;
  const std::map<std::string, StoredTensor> journal = journal_of(output, run);
  if (journal.empty()) {
    const FreeNames names = tensor_names_beside(output, kMark);
    throw InputError(concat(state, ": needs the finished latents that its run kept beside it, as in ", names.at(1),
                            ", and they are missing or damaged. Put them back, or run the job again"));
  }
  if (checksums_of(journal, mark, stop) != mark.checksums) {
    journal.at(kUnfinishedLatents)
        .file.refuse(concat("is damaged: its latents don't match the checksums in ", state, ". Run the job again"));
  }
}

void Journal::remove(const std::string& output, const std::string& run) {
  const std::map<std::string, StoredTensor> journal = journal_of(output, run);
  if (!journal.empty()) std::remove(journal.at(kUnfinishedLatents).file.name().c_str());
}

void Journal::adopt(const Mark& mark) {
  if (output_.path.empty()) return;
  const std::map<std::string, StoredTensor> journal = journal_of(output_.path, run_);
  const auto has = [&journal](const char* name, const Tensor& latents) {
    if (!journal.contains(name)) return !latents;
    return latents && journal.at(name).shape == latents.unsqueeze(0).shape() && journal.at(name).dtype == DType::f32;
  };
  if (!has(kUnfinishedLatents, output_.latents.video) || !has(kAudioLatents, output_.latents.audio)) {
    if (mark.frames == 0) return;
    throw InputError(output_.path + ": the finished latents beside it don't fit its state. Delete both, and run again");
  }
  const StoredTensor& video = journal.at(kUnfinishedLatents);
  file_ = Descriptor::open(video.file.name(), Descriptor::Mode::update);
  if (!file_) fail_to_write(video.file.name());
  file_.try_lock();
  path_ = video.file.name();
  count_offset_ = journal.at(kFinishedFrames).offset;
  video_offset_ = video.offset;
  mark_ = mark;
  is_kept_ = true;
}

void Journal::add(const Latents& next) {
  if (!path_.empty()) {
    mark_ = append(next);
  } else if (!output_.path.empty()) {
    const FreeNames names = tensor_names_beside(output_.path, kMark);
    const Staging staging(names.first());
    create(staging);
    Mark mark = append(next);
    path_ = staging.publish(kStagedName, names);
    mark_ = std::move(mark);
  } else {
    mark_.frames += next.video.size(1);
  }
}

void Journal::catch_up_if_there_is_room(const Latents& so_far) {
  const auto& [latents, audio, chunking] = so_far;
  const VideoFormat& video = output_.video;
  // Room for frames in f32 covers any output and its tiles. A long video's windows are worth more than that margin, so
  // they leave only a bit a pixel, which is ample for a video codec.
  const bool is_whole = mark_.frames == 0 && latents.size(1) == output_.latents.video.size(1);
  const int64_t pixels = video.frames * video.height * video.width;
  const int64_t frames_bytes = is_whole || holds_tensors(output_.path) ? pixels * 3 * size_of(DType::f32) : pixels / 8;
  const int64_t needed = 2 * output_.latents.video.bytes() + frames_bytes;
  if (latents.size(1) == mark_.frames || !has_room_beside(output_.path, needed)) return;
  try {
    add({latents.slice(1, mark_.frames, latents.size(1)),
         audio ? audio.slice(1, mark_.audio_length, audio.size(1)) : Tensor()});
  } catch (const RunError&) {
    if (path_.empty()) file_ = Descriptor();
  }
}

// The file has its whole size from the start, as safetensors requires. Unwritten parts take no disk space.
void Journal::create(const Staging& staging) {
  file_ = Descriptor::open(concat(staging.folder(), "/", kStagedName), Descriptor::Mode::create);
  if (!file_) fail_to_write(output_.path);
  file_.try_lock();
  const auto& [video, audio, chunking] = output_.latents;
  std::vector<TensorEntry> entries{{kFinishedFrames, {1}, DType::i64}};
  if (audio) entries.push_back({kFinishedAudio, {1}, DType::i64});
  const size_t count_bytes = entries.size() * sizeof(int64_t);
  entries.push_back({kUnfinishedLatents, video.unsqueeze(0).shape()});
  if (audio) entries.push_back({kAudioLatents, audio.unsqueeze(0).shape()});
  Metadata metadata = metadata_of(output_);
  metadata[kRunKey] = run_;
  const std::string header = safetensors_header(entries, metadata);
  write(0, header);
  count_offset_ = header.size();
  video_offset_ = count_offset_ + count_bytes;
  if (!file_.resize(video_offset_ + video.bytes() + (audio ? audio.bytes() : 0))) fail_to_write(output_.path);
}

// The latents reach the disk before the stored counts include them.
Journal::Mark Journal::append(const Latents& next) const {
  const auto& [video, audio, chunking] = next;
  Mark mark = mark_;
  mark.checksums.resize(1 + (audio ? audio.size(0) : 0));
  const auto write_summed = [this](size_t offset, const Tensor& values, uint32_t& sum) {
    write(offset, bytes_of(values));
    sum = checksum_of(bytes_of(values), sum);
  };
  for (int64_t frame = 0; frame < video.size(1); ++frame, ++mark.frames) {
    for (int64_t channel = 0; channel < video.size(0); ++channel)
      write_summed(offset_of(channel, mark.frames), video[channel][frame], mark.checksums[0]);
    drop_pages(video);
  }
  std::vector counts{mark.frames};
  if (audio) counts.push_back(mark.audio_length += audio.size(1));
  for (int64_t channel = 0; audio && channel < audio.size(0); ++channel) {
    size_t offset = audio_offset_of(channel, mark_.audio_length);
    for_each_piece(audio[channel], [&](const Tensor& piece) {
      write_summed(std::exchange(offset, offset + piece.bytes()), piece, mark.checksums[1 + channel]);
    });
  }
  if (!file_.sync()) fail_to_write(output_.path);
  write(count_offset_, {reinterpret_cast<const char*>(counts.data()), counts.size() * sizeof(int64_t)});
  return mark;
}

void Journal::read(const Latents& latents, int64_t first) const {
  const auto& [video, audio, chunking] = latents;
  if (first + video.size(1) > mark_.frames)
    throw InputError(output_.path + ": its state is ahead of its finished latents. Delete both, and run again");
  for (int64_t frame = 0; frame < video.size(1); ++frame) {
    for (int64_t channel = 0; channel < video.size(0); ++channel)
      read_at(offset_of(channel, first + frame), video[channel][frame]);
    drop_pages(video);
  }
  for (int64_t channel = 0; audio && channel < audio.size(0); ++channel) {
    read_at(audio_offset_of(channel, 0), audio[channel]);
    drop_pages(audio);
  }
}

void Journal::read_at(size_t offset, const Tensor& values) const {
  if (!file_.read_at(offset, std::as_writable_bytes(values.floats())))
    throw RunError(concat(path_, ": can't be read: ", system_message(errno)));
}

void Journal::copy_to(OutputFile& file, int64_t frames) const {
  const Tensor& all = output_.latents.video;
  const Tensor plane = Tensor::empty({all.size(2), all.size(3)});
  for (int64_t channel = 0; channel < all.size(0); ++channel) {
    for (int64_t frame = 0; frame < frames; ++frame) {
      read_at(offset_of(channel, frame), plane);
      file.write(plane);
    }
  }
}

const std::string& Journal::keep() {
  is_kept_ = true;
  return path_;
}

void Journal::discard() {
  if (!path_.empty()) std::remove(std::exchange(path_, {}).c_str());
}

void Journal::write(size_t offset, std::string_view bytes) const {
  if (!file_.write_at(offset, bytes)) fail_to_write(output_.path);
}

size_t Journal::offset_of(int64_t channel, int64_t frame) const {
  const Tensor& all = output_.latents.video;
  return video_offset_ + (channel * all.size(1) + frame) * all.size(2) * all.size(3) * sizeof(float);
}

size_t Journal::audio_offset_of(int64_t channel, int64_t moment) const {
  const auto& [video, audio, chunking] = output_.latents;
  return offset_of(video.size(0), 0) + (channel * audio.size(1) + moment) * audio.size(2) * sizeof(float);
}

}  // namespace mutoscope
