#include "engine/long_audio.h"

#include <algorithm>

#include "engine/encoding.h"
#include "formats/disk_tensor.h"

namespace mutoscope {
namespace {

// Both count latents, of which models have 25 to 40 a second.
constexpr int64_t kAudioPiece = 160;
constexpr int64_t kAudioMargin = 48;

bool is_one_piece(int64_t length) { return length <= kAudioPiece + 2 * kAudioMargin; }

}  // namespace

int64_t longest_audio_piece(int64_t length) { return std::min(length, kAudioPiece + 2 * kAudioMargin); }

double audio_pieces_in(int64_t length) { return is_one_piece(length) ? 1 : static_cast<double>(length) / kAudioPiece; }

int64_t audio_read_for(int64_t length) { return length + kAudioMargin; }

Tensor decode_in_pieces(const Tensor& latents, const Shape& samples, int64_t hop, const AudioCoder& decode,
                        const std::string& output) {
  const int64_t length = latents.size(1);
  if (is_one_piece(length)) return decode(latents);
  Tensor all = disk_tensor(samples, output);
  for (int64_t start = 0; start * hop < samples[1]; start += kAudioPiece) {
    const int64_t first = std::max<int64_t>(start - kAudioMargin, 0);
    const Tensor piece = decode(latents.slice(1, first, std::min(start + kAudioPiece + kAudioMargin, length)));
    const int64_t stop = std::min((start + kAudioPiece) * hop, samples[1]);
    copy_elements(piece.slice(1, (start - first) * hop, stop - first * hop), all.slice(1, start * hop, stop));
    drop_pages(all);
    drop_pages(latents);
  }
  return all;
}

void encode_in_pieces(const Tensor& track, int64_t first, int64_t hop, const AudioCoder& encode,
                      const Tensor& latents) {
  const int64_t length = latents.size(1);
  for (int64_t start = 0; start < length; start += kAudioPiece) {
    const int64_t lead = std::min(start, kAudioMargin);
    const int64_t count = std::min(kAudioPiece, length - start);
    const Tensor samples = Tensor::zeros({2, (lead + audio_read_for(count)) * hop});
    const int64_t offset = first + (start - lead) * hop;
    const int64_t from = std::max<int64_t>(offset, 0);
    if (const int64_t to = track ? std::min(offset + samples.size(1), track.size(1)) : 0; from < to)
      copy_elements(track.slice(1, from, to), samples.slice(1, from - offset, to - offset));
    const Tensor piece = encode(samples);
    check_encoded(piece, "audio VAE");
    copy_elements(piece.slice(1, lead, lead + count), latents.slice(1, start, start + count));
    drop_pages(track);
    drop_pages(latents);
  }
}

}  // namespace mutoscope
