#include "formats/audio.h"

#include "core/text.h"
#include "formats/decoding.h"

namespace mutoscope {

Tensor read_stereo(const std::string& path, int64_t rate, int64_t most_samples, const std::stop_token& stop) {
  const File file = File::open(path);
  // ffmpeg would lower a mono signal by 3 dB as it made it stereo.
  const int64_t channels = std::min<int64_t>(audio_channels_in(file, stop), 2);
  if (channels == 0) return {};
  const std::string filters = concat("aresample=", rate, ":rematrix_maxval=1,aformat=sample_fmts=flt:channel_layouts=",
                                     channels == 1 ? "mono" : "stereo", ",atrim=end_sample=", most_samples);
  const File decoded = decode_samples(file, filters, stop);
  const int64_t count = std::min(std::ssize(decoded.contents()) / (channels * size_of(DType::f32)), most_samples);
  if (count == 0) return {};
  const Tensor interleaved(decoded.share(0), {count, channels}, DType::f32);
  Tensor samples = convert(interleaved.permute({1, 0}).broadcast({2, count}), DType::f32);
  if (!all_finite(samples)) file.refuse("has samples that are NaN or infinite");
  return samples;
}

}  // namespace mutoscope
