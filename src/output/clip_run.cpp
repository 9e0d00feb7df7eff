#include "output/clip_run.h"

#include <algorithm>

namespace mutoscope {

std::string decode_clip(const Decoding& decoding, Networks& networks, Hooks hooks, const OutputDescription& output,
                        const Observer& observer) {
  const VideoFormat& video = output.video;
  // Tiled decoding is almost done before the first frame is complete, and progress must not go back.
  double done = 0;
  hooks.progress = [&done, show = hooks.progress](double frames) { show(done = std::max(done, frames)); };
  hooks.progress(0);
  const Tensor audio = decoding.decode_audio(networks, output.latents, hooks);
  if (audio) settle_audio(audio);
  if (audio && observer.on_sound) observer.on_sound({video.audio.channels, video.audio.rate, audio.floats()});

  OutputWriter writer(output, audio, observer.stop);
  int64_t index = 0;
  decoding.decode_frames(networks, output.latents, hooks, output.path, [&](const Tensor& frame) {
    settle_frame(frame, index);
    writer.write(frame);
    if (observer.on_frame) observer.on_frame({index, video.width, video.height, frame.floats()});
    hooks.progress(static_cast<double>(++index));
  });
  return writer.publish();
}

}  // namespace mutoscope
