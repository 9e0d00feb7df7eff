#include "api/preflight.h"

#include "formats/integrity.h"
#include "formats/video.h"
#include "settings/message.h"

namespace mutoscope {

void check_weights(const Checkpoint& weights, const Observer& observer) {
  refuse_if_half_downloaded(weights);
  if (is_blank(weights)) notes_to(observer)(weights.name + " holds only zeros, so the video will be of no use");
}

void check_destination(const OutputDescription& output, const Plan& plan, std::span<const std::string> inputs,
                       const Observer& observer) {
  check_output(output, plan.networks.back().tiles > 1, inputs, observer.stop);
  if (const std::string stale = VideoWriter::note_on_stale_frames(output.path, output.video.frames); !stale.empty())
    notes_to(observer)(stale);
  if (drops_audio(output)) notes_to(observer)(output.path + " can't carry the audio. An .mp4 or a .webm can");
}

}  // namespace mutoscope
