#pragma once

#include "output/output.h"

namespace mutoscope {

// A Journal keeps a run's finished latents in NAME.unfinished.safetensors beside its output. `decode` can read that
// file at any moment, so the latents outlast a kill or a power cut. The destructor removes the file, unless `keep` was
// called.
class Journal {
 public:
  // The result lists the journals beside `output` whose runs are over.
  static std::vector<std::string> left_beside(const std::string& output);

  // `output` must outlive the journal. If `output` has no path, the journal only counts frames.
  explicit Journal(const OutputDescription& output) : output_(output) {}
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // `next` has the frames, and any audio, that follow those already added.
  void add(const Latents& next);
  // `so_far` has all the latents from the video's start, and is held elsewhere too. So they never take disk space that
  // the output may need.
  void catch_up_if_there_is_room(const Latents& so_far);
  int64_t frames() const { return frames_; }
  // `copy_to` writes the first `frames` latent frames as one tensor.
  void copy_to(OutputFile& file, int64_t frames) const;
  // `keep` leaves the file on disk, and returns its path.
  const std::string& keep();

 private:
  void create(const Staging& staging);
  void append(const Latents& next) const;
  void write(size_t offset, std::string_view bytes) const;
  size_t offset_of(int64_t channel, int64_t frame) const;

  const OutputDescription& output_;
  Descriptor file_;  // The file is locked while the run lasts.
  std::string path_;
  size_t count_offset_ = 0;  // The file has the counts of finished frames and audio here, and then the latents.
  size_t video_offset_ = 0;
  int64_t frames_ = 0;
  int64_t audio_length_ = 0;
  bool is_kept_ = false;
};

// These safetensors files are named after an output: clip.mp4 and ".latents" give clip.latents.safetensors.
FreeNames tensor_names_beside(const std::string& output, std::string mark);

}  // namespace mutoscope
