#pragma once

#include "output/output.h"

namespace mutoscope {

// A run's finished latents, in NAME.unfinished.safetensors beside its output. `decode` can read that file at any
// moment, so they outlast a kill or a power cut. It is removed with this object, unless it is kept.
class Journal {
 public:
  // Those beside `output` whose runs are over.
  static std::vector<std::string> left_beside(const std::string& output);

  // The output must outlive it. If that has no path, the journal only counts.
  explicit Journal(const OutputDescription& output) : output_(output) {}
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // The next frames, [channels, frames, height, width]. The output's audio latents go with the first.
  void add(const Tensor& chunk);
  // For latents that are in memory too. They never take room that the output may need.
  void add_if_there_is_room(const Tensor& latents);
  int64_t frames() const { return frames_; }
  // Writes the first of them as one tensor.
  void copy_to(OutputFile& file, int64_t frames) const;
  // Returns its path.
  const std::string& keep();

 private:
  void create(const Staging& staging);
  void append(const Tensor& chunk) const;
  void write(size_t offset, std::string_view bytes) const;
  size_t offset_of(int64_t channel, int64_t frame) const;

  const OutputDescription& output_;
  Descriptor file_;  // locked while the run lasts
  std::string path_;
  size_t count_offset_ = 0;  // the latents follow the count
  int64_t frames_ = 0;
  bool is_kept_ = false;
};

// For safetensors files that are named after an output: clip.mp4 and ".latents" give clip.latents.safetensors.
FreeNames tensor_names_beside(const std::string& output, std::string mark);

}  // namespace mutoscope
