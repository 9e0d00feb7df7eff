#include "output/clip_run.h"

#include <algorithm>

#include "formats/disk_tensor.h"

namespace mutoscope {

Tensor sound_of(const Decoding& decoding, Networks& networks, const Hooks& hooks, const OutputDescription& output,
                const Observer& observer) {
  const AudioFormat& format = output.video.audio;
  Tensor audio = decoding.decode_audio(networks, output.latents, hooks, output.path);
  if (audio) settle_audio(audio);
  if (audio && observer.on_sound) observer.on_sound({format.channels, format.rate, audio.floats()});
  return audio;
}

std::string decode_clip(const Decoding& decoding, Networks& networks, Hooks hooks, const OutputDescription& output,
                        const Observer& observer) {
  const VideoFormat& video = output.video;
  // Tiled decoding is almost done before the first frame is complete, and progress must not go back.
  double done = 0;
  hooks.progress = [&, show = hooks.progress](double frames) {
    drop_pages(output.latents.video);
    show(done = std::min(std::max(done, frames), static_cast<double>(video.frames)));
  };
  hooks.progress(0);
  OutputWriter writer(output, sound_of(decoding, networks, hooks, output, observer), observer.stop);
  int64_t index = 0;
  const auto write = [&](const Tensor& frame) {
    settle_frame(frame, index);
    writer.write(frame);
    if (observer.on_frame) observer.on_frame({index, video.width, video.height, frame.floats()});
    hooks.progress(static_cast<double>(++index));
  };
  decoding.play_lead_in(write);
  decoding.decode_frames(networks, output.latents, hooks, output.path, write);
  return writer.publish();
}

}  // namespace mutoscope
