#include "output/saved_video.h"

#include <algorithm>

#include "engine/inputs.h"
#include "formats/clip.h"

namespace mutoscope {
namespace {

// The file holds f32 [frames, height, width, 3] in 0..1.
class StoredFrames final : public Clip {
 public:
  explicit StoredFrames(const StoredTensor& stored)
      : file_(stored.file), frames_(checked_tensor(stored, "video", {-1, -1, -1, 3})) {}

  int64_t width() const override { return frames_.size(2); }
  int64_t height() const override { return frames_.size(1); }
  int64_t frames() const override { return frames_.size(0); }
  std::optional<double> own_fps() const override { return std::nullopt; }

  Tensor frame(int64_t index) override {
    Tensor copy = convert(frames_[index], DType::f32);
    file_.finish_reading();
    for (float& value : copy.floats()) value = 2 * value - 1;
    return copy;
  }

 private:
  File file_;
  Tensor frames_;
};

}  // namespace

SavedVideo video_saved_in(const std::string& path, const SavedLatents& saved, const std::string& output) {
  SavedVideo video{saved.latents, saved.fps};
  if (!saved.past_frames) return video;
  const File file = File::open(path);
  const Inputs tensors = read_safetensors(file).tensors;
  if (tensors.contains("video")) video.frames = std::make_shared<StoredFrames>(tensors.at("video"));
  if (video.frames && tensors.contains("audio") && saved.sample_rate > 0) {
    video.sound = copied_from(file, checked_tensor(tensors.at("audio"), "audio", {2, -1}), output);
    video.sample_rate = saved.sample_rate;
  }
  video.lacks_footage = !video.frames;
  file.finish_reading();
  return video;
}

std::unique_ptr<Clip> frames_saved_in(const std::string& path) {
  const File file = File::open(path);
  const Inputs tensors = read_safetensors(file).tensors;
  if (!tensors.contains("video")) file.refuse("holds no frames");
  return std::make_unique<StoredFrames>(tensors.at("video"));
}

}  // namespace mutoscope
