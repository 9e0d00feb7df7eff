#include "formats/colours.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/text.h"
#include "formats/frames.h"

namespace mutoscope {
namespace {

using Light = std::array<float, 3>;

// HDR shows a white sheet of paper at this many nits (BT.2408), and phones grade their highlights up to the peak.
constexpr float kPaperNits = 203;
constexpr float kPeakNits = 1000;

// BT.2100 defines both curves. PQ codes the display's nits, and HLG the scene's light in 0..1.
double light_of(double signal, Transfer transfer) {
  if (transfer == Transfer::hlg)
    return signal <= 0.5 ? signal * signal / 3 : (std::exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12;
  const double power = std::pow(signal, 1 / 78.84375);
  return 10000 * std::pow(std::max(power - 0.8359375, 0.0) / (18.8515625 - 18.6875 * power), 1 / 0.1593017578125);
}

// The input is linear BT.2020. The result is linear BT.709, in which paper is 1.
Light on_display(const Light& light, Transfer transfer) {
  const auto [r, g, b] = light;
  const float nits =
      transfer == Transfer::hlg ? kPeakNits * std::pow(0.2627F * r + 0.678F * g + 0.0593F * b, 0.2F) : 1.0F;
  const auto relative = [nits](float value) { return std::max(value, 0.0F) * nits / kPaperNits; };
  return {relative(1.6605F * r - 0.5876F * g - 0.0729F * b), relative(-0.1246F * r + 1.1329F * g - 0.0083F * b),
          relative(-0.0182F * r - 0.1006F * g + 1.1188F * b)};
}

// Light below the knee is kept. Above it, Reinhard's extended curve brings the peak down to 1.
float highlight_gain(float brightest) {
  constexpr float kKnee = 0.5;
  constexpr float kPeak = (kPeakNits / kPaperNits - kKnee) / (1 - kKnee);
  if (brightest <= kKnee) return 1;
  const float over = std::min((brightest - kKnee) / (1 - kKnee), kPeak);
  return (kKnee + (1 - kKnee) * over * (1 + over / (kPeak * kPeak)) / (1 + over)) / brightest;
}

// ffmpeg can do this only from version 8, and then takes seconds to start. The result is RGBA of 8 bits.
std::string tone_mapped(std::string_view rgba, Transfer transfer) {
  constexpr size_t kSignals = 1 << 16;
  std::vector<float> lights(kSignals);
  for (size_t i = 0; i < kSignals; ++i)
    lights[i] = static_cast<float>(light_of(static_cast<double>(i) / (kSignals - 1), transfer));
  const auto light_at = [&](size_t sample) {
    return lights[static_cast<uint8_t>(rgba[2 * sample]) << 8 | static_cast<uint8_t>(rgba[2 * sample + 1])];
  };
  std::string mapped(rgba.size() / 2, '\0');
  for (size_t at = 0; at < mapped.size(); at += 4) {
    const Light light = on_display({light_at(at), light_at(at + 1), light_at(at + 2)}, transfer);
    // One gain for all three channels keeps the hue.
    const float gain = highlight_gain(std::ranges::max(light));
    for (size_t channel = 0; channel < 3; ++channel)
      mapped[at + channel] = static_cast<char>(std::lrint(255 * std::pow(light[channel] * gain, 1 / 2.4F)));
    mapped[at + 3] = rgba[2 * (at + 3)];
  }
  return mapped;
}

bool is_hdr(const VideoStream& stream) { return stream.transfer != Transfer::sdr; }

}  // namespace

std::string_view deinterlacing(const VideoStream& stream) {
  return stream.is_interlaced ? "bwdif=mode=send_frame:deint=interlaced" : "null";
}

std::string to_rgba(const VideoStream& stream, std::string_view size) {
  // Left alone, ffmpeg rounds down and repeats each sample of colour, where viewers interpolate. An image, which is not
  // probed, gets Pillow's filter. A video gets a sharper one, or its colours would blur each time that it is extended.
  std::string filters = concat("scale=", size, ":flags=", stream.width > 0 ? "lanczos" : "bilinear",
                               "+accurate_rnd+full_chroma_int+full_chroma_inp");
  // Where a video doesn't say how its colours are coded, ffmpeg assumes BT.601, but players take anything larger than
  // standard definition for BT.709.
  if (stream.is_yuv && !stream.has_matrix && (is_hdr(stream) || stream.width >= 1280 || stream.height > 576))
    filters += is_hdr(stream) ? ":in_color_matrix=bt2020" : ":in_color_matrix=bt709";
  // Before version 8, ffmpeg interpolates between rows of colour only if its output is planar.
  if (stream.is_yuv) filters += is_hdr(stream) ? ",format=gbrap16be" : ",format=gbrap";
  return concat(filters, ",format=", rgba_format(stream));
}

std::string_view rgba_format(const VideoStream& stream) { return is_hdr(stream) ? "rgba64be" : "rgba"; }

int64_t rgba_bytes(const VideoStream& stream, int64_t width, int64_t height) {
  return width * height * (is_hdr(stream) ? 8 : 4);
}

Tensor shown_colours(std::string_view rgba, const VideoStream& stream, int64_t width, int64_t height) {
  if (is_hdr(stream)) return over_white(tone_mapped(rgba, stream.transfer), width, height, false);
  return over_white(rgba, width, height, false);
}

Tensor over_white(std::string_view rgba, int64_t width, int64_t height, bool is_premultiplied) {
  Tensor image = Tensor::empty({height, width, 3});
  const std::span<float> values = image.floats();
  for (size_t i = 0; i < values.size(); ++i) {
    const int level = static_cast<uint8_t>(rgba[i / 3 * 4 + i % 3]);
    const int alpha = static_cast<uint8_t>(rgba[i / 3 * 4 + 3]);
    const int blended = (level * (is_premultiplied ? 255 : alpha) + 255 * (255 - alpha) + 127) / 255;
    values[i] = value_of_level(std::min(blended, 255));
  }
  return image;
}

}  // namespace mutoscope
