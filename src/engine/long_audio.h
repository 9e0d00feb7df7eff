#pragma once

#include <functional>
#include <string>

#include "engine/planner.h"

// Audio is coded in pieces, so that its memory does not grow with its length. Each piece has enough of its neighbours
// around it to cover what the convolutions reach. Latents are [channels, length, bins], and samples [channels, count].
namespace mutoscope {

using AudioCoder = std::function<Tensor(const Tensor& input)>;

// No piece of this many latents, with its margins, is longer than the result.
int64_t longest_audio_piece(int64_t length);
// Coding all the pieces costs this many times what the longest does.
double audio_pieces_in(int64_t length);

// `samples` is the result's shape, and each latent stands for `hop` of them. A long result is a disk tensor.
Tensor decode_in_pieces(const Tensor& latents, const Shape& samples, int64_t hop, const AudioCoder& decode,
                        const std::string& output);

// The first of `latents` starts at the sample `first` of `track`. The track is silent beyond its ends, or if absent.
void encode_in_pieces(const Tensor& track, int64_t first, int64_t hop, const AudioCoder& encode, const Tensor& latents);
// To give this many latents, `encode_in_pieces` reads the samples of this many.
int64_t audio_read_for(int64_t length);

}  // namespace mutoscope
