#include "formats/audio.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "core/text.h"
#include "formats/decoding.h"
#include "formats/disk_tensor.h"
#include "formats/ffmpeg.h"
#include "formats/heif.h"
#include "formats/paths.h"
#include "formats/process.h"

namespace mutoscope {
namespace {

AudioStream audio_in(const std::string& path, const std::stop_token& stop) {
  if (is_folder(path)) return {};
  const File file = File::open(path);
  if (is_still(file) || is_heif(file.contents())) return {};
  const AudioStream audio = probe_audio(file, {stop});
  // A track is held at its own rate, so a small file that claims a huge one would fill the disk.
  constexpr int64_t kHighestRate = 384'000;
  if (audio.rate > kHighestRate) file.refuse(concat("has sound at ", audio.rate, " Hz. Convert it to 48000"));
  return audio;
}

std::string audio_filters(const AudioStream& audio, int64_t rate, int64_t samples) {
  std::string filters = concat("aresample=", rate, ":rematrix_maxval=1");
  // A late start and gaps become silence, which ffmpeg holds whole, so what lies past the end is cut off first.
  if (audio.video_start) {
    filters = concat("asetpts=PTS-(", std::fixed, *audio.video_start, ")/TB,atrim=end=", samples / rate + 2, ",",
                     filters, ":async=1:first_pts=0");
  }
  // ffmpeg would lower a mono signal by 3 dB as it made it stereo.
  return concat(filters, ",aformat=sample_fmts=flt:channel_layouts=", audio.channels == 1 ? "mono" : "stereo",
                ",atrim=end_sample=", samples, ",asetpts=N/SR/TB");
}

// The sound goes to the start of `track`, which is [2, samples]. The result is the number of samples that it fills.
int64_t stream_samples(const std::string& path, const AudioStream& audio, int64_t rate, const Tensor& track,
                       const std::stop_token& stop) {
  constexpr int64_t kPiece = 1 << 16;
  const File file = File::open(path);
  const std::string arguments = arguments_for_samples(audio_filters(audio, rate, track.size(1)));
  const Tensor interleaved = Tensor::empty({kPiece, std::min<int64_t>(audio.channels, 2)});
  const int64_t sample_bytes = interleaved.bytes() / kPiece;
  int64_t done = 0;
  const auto decode = [&](const std::string& ffmpeg) {
    Process decoder(command_of(ffmpeg, arguments), file, stop);
    for (done = 0; done < track.size(1);) {
      const auto bytes = static_cast<size_t>(std::min(kPiece, track.size(1) - done) * sample_bytes);
      const int64_t count = static_cast<int64_t>(decoder.read({interleaved.data(), bytes})) / sample_bytes;
      if (count == 0) break;
      const Tensor piece = interleaved.slice(0, 0, count);
      if (!all_finite(piece)) file.refuse("has samples that are NaN or infinite");
      copy_elements(piece.permute({1, 0}).broadcast({2, count}), track.slice(1, done, done + count));
      drop_pages(track);
      done += count;
    }
  };
  try {
    first_working_ffmpeg(decode);
  } catch (const RunError& error) {
    file.check_unchanged();
    refuse_as_no_audio(file, error.what());
  }
  file.check_unchanged();
  return done;
}

}  // namespace

Tensor read_stereo(const std::string& path, int64_t rate, int64_t most_samples, const std::stop_token& stop) {
  const AudioStream audio = audio_in(path, stop);
  if (audio.channels == 0) return {};
  const Tensor track = Tensor::empty({2, most_samples});
  const int64_t count = stream_samples(path, audio, rate, track, stop);
  if (count == 0) return {};
  Tensor samples = Tensor::empty({2, count});
  copy_elements(track.slice(1, 0, count), samples);
  return samples;
}

Tensor read_track(const std::string& path, int64_t rate, int64_t samples, const std::string& output,
                  const std::stop_token& stop) {
  const AudioStream audio = audio_in(path, stop);
  if (audio.channels == 0) return {};
  Tensor track = disk_tensor({2, samples}, output);
  stream_samples(path, audio, rate, track, stop);
  return track;
}

void check_track(const std::string& path, double seconds, const std::stop_token& stop) {
  const AudioStream audio = audio_in(path, stop);
  if (audio.channels == 0) return;
  const int64_t samples = std::max<int64_t>(std::llround(seconds * static_cast<double>(audio.rate)), 1);
  stream_samples(path, audio, audio.rate, Tensor::empty({2, 1}).broadcast({2, samples}), stop);
}

int64_t sample_rate_of(const std::string& path, const std::stop_token& stop) { return audio_in(path, stop).rate; }

}  // namespace mutoscope
