#include "engine/audio_pieces.h"

#include "engine/encoding.h"
#include "formats/disk_tensor.h"

namespace mutoscope {

Tensor AudioPieces::decode(const Tensor& coarse, const Shape& shape, const Coder& decoder,
                           const std::string& output) const {
  const int64_t total = coarse.size(1);
  if (longest(total) == total) return decoder(coarse);
  Tensor all = disk_tensor(shape, output);
  for (int64_t start = 0; start * hop < shape[1]; start += length) {
    const int64_t first = std::max<int64_t>(start - before, 0);
    const Tensor piece = decoder(coarse.slice(1, first, std::min(start + length + after, total)));
    const int64_t stop = std::min((start + length) * hop, shape[1]);
    copy_elements(piece.slice(1, (start - first) * hop, stop - first * hop), all.slice(1, start * hop, stop));
    drop_pages(all);
    drop_pages(coarse);
  }
  return all;
}

void AudioPieces::encode(const Tensor& track, int64_t first, const Coder& encoder, const Tensor& latents) const {
  for (int64_t start = 0; start < latents.size(1); start += length) {
    const int64_t lead = std::min(start, before);
    const int64_t count = std::min(length, latents.size(1) - start);
    const Tensor samples = Tensor::zeros({2, (lead + count + after) * hop});
    const int64_t offset = first + (start - lead) * hop;
    const int64_t from = std::max<int64_t>(offset, 0);
    if (const int64_t to = track ? std::min(offset + samples.size(1), track.size(1)) : 0; from < to)
      copy_elements(track.slice(1, from, to), samples.slice(1, from - offset, to - offset));
    const Tensor piece = encoder(samples);
    check_encoded(piece, "audio VAE");
    copy_elements(piece.slice(1, lead, lead + count), latents.slice(1, start, start + count));
    drop_pages(track);
    drop_pages(latents);
  }
}

}  // namespace mutoscope
