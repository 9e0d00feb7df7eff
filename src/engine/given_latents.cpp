#include "engine/given_latents.h"

#include <algorithm>

namespace mutoscope {
namespace {

Tensor stream_of(const Latents& latents, size_t stream) { return stream == 0 ? latents.video : latents.audio; }

}  // namespace

void GivenLatents::add_to(SamplingRun& run, const Streams& sample, Past form) const {
  if (!past.video && !past.audio && !clip.video) return;
  while (run.known.size() < sample.size()) run.known.emplace_back(sample[run.known.size()].shape());
  for (size_t stream = 0; stream < sample.size(); ++stream) {
    const auto start_like = [&](const Tensor& values) {
      return [&run, &sample, stream, count = values.size(1)](const Tensor& own) {
        Streams streams = sample;
        streams[stream] = own;
        return stream_of(run.as_latents(streams), stream).slice(1, 0, count);
      };
    };
    KnownLatents& known = run.known[stream];
    if (stream == 0 && kept) known.set_noised(start_like(clip.video), clip.video, kept);
    if (const Tensor values = stream_of(past, stream))
      form == Past::clean ? known.set(start_like(values), values) : known.set_noised(start_like(values), values);
  }
}

void GivenLatents::start_from_clip(const SamplingRun& run, const Streams& noise) const {
  const float sigma = run.schedule.sigmas[0];
  for (size_t stream = 0; stream < noise.size(); ++stream) {
    if (!stream_of(clip, stream)) continue;
    Streams clean = noise;
    clean[stream] = zeros_like(noise[stream]);
    const Tensor view = stream_of(run.as_latents(clean), stream);
    copy_elements(stream_of(clip, stream), view);
    if (const Tensor known = stream_of(past, stream)) copy_elements(known, view.slice(1, 0, known.size(1)));
    std::ranges::transform(clean[stream].floats(), noise[stream].floats(), noise[stream].floats().begin(),
                           [sigma](float value, float added) { return sigma * added + (1 - sigma) * value; });
  }
}

int64_t GivenLatents::bytes() const {
  int64_t total = 0;
  for (const Tensor& part : {past.video, past.audio, clip.video, clip.audio, kept}) total += part ? part.bytes() : 0;
  return total;
}

}  // namespace mutoscope
