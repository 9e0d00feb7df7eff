#pragma once

#include "output/output.h"

namespace mutoscope {

// A Journal keeps a run's finished latents in NAME.unfinished.safetensors beside its output. `decode` can read that
// file at any moment, so the latents outlast a kill or a power cut. The destructor removes the file, unless `keep` was
// called.
class Journal {
 public:
  // A Mark says how much of a journal was finished, and has a checksum for the video and for each audio channel.
  struct Mark {
    int64_t frames = 0;
    int64_t audio_length = 0;
    std::vector<uint32_t> checksums;
  };

  // The result lists the journals beside `output` whose runs are over.
  static std::vector<std::string> left_beside(const std::string& output);
  // The check throws an InputError unless the journal of `run` has all that its `state` has marked.
  static void check(const std::string& output, const std::string& run, const Mark& mark, const std::string& state,
                    const std::stop_token& stop);
  // `remove` deletes the journal that `run` has left, if there is one.
  static void remove(const std::string& output, const std::string& run);

  // `output` must outlive the journal. If `output` has no path, the journal only counts frames. The file is known by
  // the name of its `run`.
  Journal(const OutputDescription& output, std::string run) : output_(output), run_(std::move(run)) {}
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // The journal goes on from `mark` in the file that the run has left, if there is one, and keeps that file.
  void adopt(const Mark& mark);
  // `next` has the frames, and any audio, that follow those already added.
  void add(const Latents& next);
  // `so_far` has all the latents from the video's start, and is held elsewhere too. So they never take disk space that
  // the output may need.
  void catch_up_if_there_is_room(const Latents& so_far);
  int64_t frames() const { return mark_.frames; }
  const Mark& mark() const { return mark_; }
  // `read` fills `latents` with the frames from `first` on, and with the start of the audio.
  void read(const Latents& latents, int64_t first) const;
  // `copy_to` writes the first `frames` latent frames as one tensor.
  void copy_to(OutputFile& file, int64_t frames) const;
  // `keep` leaves the file on disk, and returns its path.
  const std::string& keep();
  // `discard` removes the file at once, even after `keep`.
  void discard();

 private:
  void create(const Staging& staging);
  Mark append(const Latents& next) const;
  void read_at(size_t offset, const Tensor& values) const;
  void write(size_t offset, std::string_view bytes) const;
  size_t offset_of(int64_t channel, int64_t frame) const;
  size_t audio_offset_of(int64_t channel, int64_t moment) const;

  const OutputDescription& output_;
  std::string run_;
  Descriptor file_;  // The file is locked while the run lasts.
  std::string path_;
  size_t count_offset_ = 0;  // The file has the counts of finished frames and audio here, and then the latents.
  size_t video_offset_ = 0;
  Mark mark_;
  bool is_kept_ = false;
};

// The result is also true if the disk doesn't say how much room it has.
bool has_room_beside(const std::string& output, int64_t bytes);

// These safetensors files are named after an output: clip.mp4 and ".latents" give clip.latents.safetensors.
FreeNames tensor_names_beside(const std::string& output, std::string mark);

}  // namespace mutoscope
