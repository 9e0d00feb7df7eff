#include "output/journal.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "core/text.h"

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

void Journal::add(const Tensor& chunk) {
  if (!path_.empty()) {
    append(chunk);
  } else if (!output_.path.empty()) {
    const FreeNames names = tensor_names_beside(output_.path, kMark);
    const Staging staging(names.first());
    create(staging);
    append(chunk);
    path_ = staging.publish(kStagedName, names);
  }
  frames_ += chunk.size(1);
}

void Journal::add_if_there_is_room(const Tensor& latents) {
  const VideoFormat& video = output_.video;
  const int64_t needed = 2 * latents.bytes() + video.frames * video.height * video.width * 3 * size_of(DType::f32);
  std::error_code error;
  const fs::space_info space = fs::space(fs::absolute(target_of(output_.path), error).parent_path(), error);
  if (space.capacity > 0 && std::cmp_less(space.available, needed)) return;
  try {
    add(latents);
  } catch (const RunError&) {
    file_ = Descriptor();
  }
}

// The file has its whole size from the start, as safetensors requires. Unwritten parts take no disk space.
void Journal::create(const Staging& staging) {
  file_ = Descriptor::open(concat(staging.folder(), "/", kStagedName), Descriptor::Mode::create);
  if (!file_) fail_to_write(output_.path);
  file_.try_lock();
  const auto& [video, audio, chunking] = output_.latents;
  std::vector<TensorEntry> entries{{kFinishedFrames, {1}, DType::i64},
                                   {kUnfinishedLatents, video.unsqueeze(0).shape()}};
  if (audio) entries.push_back({kAudioLatents, audio.unsqueeze(0).shape()});
  const std::string header = safetensors_header(entries, metadata_of(output_));
  write(0, header);
  count_offset_ = header.size();
  const size_t end = offset_of(video.size(0), 0);
  if (!file_.resize(end)) fail_to_write(output_.path);
  if (audio) write(end, bytes_of(audio));
}

// The frames reach the disk before the stored count includes them.
void Journal::append(const Tensor& chunk) const {
  for (int64_t channel = 0; channel < chunk.size(0); ++channel) {
    for (int64_t frame = 0; frame < chunk.size(1); ++frame)
      write(offset_of(channel, frames_ + frame), bytes_of(chunk[channel][frame]));
  }
  if (!file_.sync()) fail_to_write(output_.path);
  const int64_t count = frames_ + chunk.size(1);
  write(count_offset_, {reinterpret_cast<const char*>(&count), sizeof count});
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
  return count_offset_ + sizeof(int64_t) + (channel * all.size(1) + frame) * all.size(2) * all.size(3) * sizeof(float);
}

}  // namespace mutoscope
