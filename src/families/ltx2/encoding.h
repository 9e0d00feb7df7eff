#pragma once

#include <memory>

#include "engine/encoding.h"
#include "engine/video_codec.h"

// These functions run the encoders of the two VAEs.
namespace mutoscope::ltx2 {

// `latents` is [channels, frames, height, width].
std::shared_ptr<const VideoCodec> make_encoder(const ModelFolder& model, const Shape& latents);
std::unique_ptr<Encoding> make_encoding(const ModelFolder& model, const Shape& latents);

// `samples` is f32 [2, count] at 16 kHz on the host, and may be a disk tensor. The result is the latents in the
// sampler's scale, f32 [channels, length, bins], with a token for each 640 samples or part of that. The encoder works
// in pieces of constant size, and its weights are released at the end.
Tensor encode_audio(Networks& networks, const Tensor& samples);
// The result is a placeholder for the latents of `count` samples. The caller holds `host_bytes` meanwhile.
Tensor plan_audio_encoding(Planner& planner, int64_t count, int64_t host_bytes);

}  // namespace mutoscope::ltx2
