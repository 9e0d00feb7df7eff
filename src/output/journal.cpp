#include "output/journal.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "core/text.h"
#include "formats/disk_tensor.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMark = ".unfinished";
constexpr const char* kStagedName = "journal";

}  // namespace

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

void Journal::add(const Latents& next) {
  if (!path_.empty()) {
    append(next);
  } else if (!output_.path.empty()) {
    const FreeNames names = tensor_names_beside(output_.path, kMark);
    const Staging staging(names.first());
    create(staging);
    append(next);
    path_ = staging.publish(kStagedName, names);
  }
  frames_ += next.video.size(1);
  audio_length_ += next.audio ? next.audio.size(1) : 0;
}

void Journal::catch_up_if_there_is_room(const Latents& so_far) {
  const auto& [latents, audio, chunking] = so_far;
  const VideoFormat& video = output_.video;
  // Room for frames in f32 covers any output and its tiles. A long video's windows are worth more than that margin, so
  // they leave only a bit a pixel, which is ample for a video codec.
  const bool is_whole = frames_ == 0 && latents.size(1) == output_.latents.video.size(1);
  const int64_t pixels = video.frames * video.height * video.width;
  const int64_t frames_bytes = is_whole || holds_tensors(output_.path) ? pixels * 3 * size_of(DType::f32) : pixels / 8;
  const int64_t needed = 2 * output_.latents.video.bytes() + frames_bytes;
  std::error_code error;
  const fs::space_info space = fs::space(fs::absolute(target_of(output_.path), error).parent_path(), error);
  if (latents.size(1) == frames_ || (space.capacity > 0 && std::cmp_less(space.available, needed))) return;
  try {
    add({latents.slice(1, frames_, latents.size(1)), audio ? audio.slice(1, audio_length_, audio.size(1)) : Tensor()});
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
  const std::string header = safetensors_header(entries, metadata_of(output_));
  write(0, header);
  count_offset_ = header.size();
  video_offset_ = count_offset_ + count_bytes;
  if (!file_.resize(video_offset_ + video.bytes() + (audio ? audio.bytes() : 0))) fail_to_write(output_.path);
}

// The latents reach the disk before the stored counts include them.
void Journal::append(const Latents& next) const {
  const auto& [video, audio, chunking] = next;
  for (int64_t frame = 0; frame < video.size(1); ++frame) {
    for (int64_t channel = 0; channel < video.size(0); ++channel)
      write(offset_of(channel, frames_ + frame), bytes_of(video[channel][frame]));
    drop_pages(video);
  }
  std::vector counts{frames_ + video.size(1)};
  if (audio) counts.push_back(audio_length_ + audio.size(1));
  for (int64_t channel = 0; audio && channel < audio.size(0); ++channel) {
    const int64_t moment = channel * output_.latents.audio.size(1) + audio_length_;
    size_t offset = offset_of(video.size(0), 0) + moment * audio.size(2) * sizeof(float);
    for_each_piece(audio[channel],
                   [&](const Tensor& piece) { write(std::exchange(offset, offset + piece.bytes()), bytes_of(piece)); });
  }
  if (!file_.sync()) fail_to_write(output_.path);
  write(count_offset_, {reinterpret_cast<const char*>(counts.data()), counts.size() * sizeof(int64_t)});
}

void Journal::copy_to(OutputFile& file, int64_t frames) const {
  const Tensor& all = output_.latents.video;
  const Tensor plane = Tensor::empty({all.size(2), all.size(3)});
  for (int64_t channel = 0; channel < all.size(0); ++channel) {
    for (int64_t frame = 0; frame < frames; ++frame) {
      if (!file_.read_at(offset_of(channel, frame), std::as_writable_bytes(plane.floats())))
        throw RunError(concat(path_, ": can't be read: ", system_message(errno)));
      file.write(plane);
    }
  }
}

const std::string& Journal::keep() {
  is_kept_ = true;
  return path_;
}

void Journal::write(size_t offset, std::string_view bytes) const {
  if (!file_.write_at(offset, bytes)) fail_to_write(output_.path);
}

size_t Journal::offset_of(int64_t channel, int64_t frame) const {
  const Tensor& all = output_.latents.video;
  return video_offset_ + (channel * all.size(1) + frame) * all.size(2) * all.size(3) * sizeof(float);
}

}  // namespace mutoscope
