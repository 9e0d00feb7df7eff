#include "formats/frame_times.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/text.h"

namespace mutoscope {
namespace {

// A Listed is a packet or a frame. Its times are in ticks of the stream's clock.
struct Listed {
  std::optional<double> time;
  double duration = 0;
};

// ffprobe writes lines such as "packet|pts=512|duration=N/A|flags=K_".
std::string_view listed_field(std::string_view line, std::string_view key) {
  const size_t start = line.find(concat("|", key, "="));
  if (start == std::string_view::npos) return "";
  line.remove_prefix(start + key.size() + 2);
  return line.substr(0, line.find('|'));
}

std::optional<double> listed_ticks(std::string_view line, std::string_view key) {
  const std::string digits(listed_field(line, key));
  int64_t ticks = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), ticks).ec != std::errc()) return std::nullopt;
  return static_cast<double>(ticks);
}

// The result is in the order of showing. It is empty unless each packet is surely one frame.
std::vector<Listed> listed_packets(const File& file, const VideoStream& stream, const DecodingLimits& limits) {
  constexpr auto kPlainCodecs =
      std::to_array<std::string_view>({"h264", "hevc", "vp9", "av1", "prores", "dnxhd", "ffv1", "png", "mjpeg"});
  // A field may have a packet of its own, and other containers lack times or restart them.
  bool is_plain = std::ranges::count(kPlainCodecs, stream.codec) > 0 && !stream.is_interlaced &&
                  (stream.container.starts_with("mov") || stream.container.starts_with("matroska"));
  std::vector<Listed> packets;
  std::optional<double> first;
  list_video(file, stream, "packet=pts,duration,flags", limits, [&](std::string_view line) {
    if (!line.starts_with("packet|")) return;
    const std::optional<double> time = listed_ticks(line, "pts");
    const std::string_view flags = listed_field(line, "flags");
    if (!first) {
      first = time;
      is_plain &= flags.starts_with('K');
    }
    if (flags.find('D') != std::string_view::npos) return;  // An edit list hides this frame.
    // A frame before the first key frame may refer to one that has been cut away.
    is_plain &= time && time >= first;
    packets.push_back({time, listed_ticks(line, "duration").value_or(0)});
    refuse_if_long(file.name(), std::ssize(packets), limits);
  });
  std::ranges::sort(packets, {}, &Listed::time);
  if (!is_plain || std::ranges::adjacent_find(packets, {}, &Listed::time) != packets.end()) packets.clear();
  return packets;
}

std::vector<Listed> listed_frames(const File& file, const VideoStream& stream, const DecodingLimits& limits) {
  std::vector<Listed> frames;
  // Versions of ffprobe differ in their name for the duration.
  list_video(file, stream, "frame=best_effort_timestamp,duration,pkt_duration", limits, [&](std::string_view line) {
    if (!line.starts_with("frame|")) return;
    frames.push_back({listed_ticks(line, "best_effort_timestamp"),
                      listed_ticks(line, "duration").value_or(listed_ticks(line, "pkt_duration").value_or(0))});
    refuse_if_long(file.name(), std::ssize(frames), limits);
  });
  return frames;
}

// Where a time is missing or goes back, as in recordings that were joined, a frame follows on from the one before.
std::vector<double> times_of(const std::vector<Listed>& frames, const VideoStream& stream) {
  constexpr double kLongestBroadcastGap = 10;
  std::vector<double> times{0};
  double step = 1 / (stream.stated_fps > 0 ? stream.stated_fps : 25);
  for (size_t i = 0; i < frames.size(); ++i) {
    const std::optional<double> start = frames[i].time;
    const std::optional<double> end = i + 1 < frames.size() ? frames[i + 1].time : std::nullopt;
    const double gap = start && end ? (*end - *start) * stream.tick : 0;
    if (gap > 0 && (gap < kLongestBroadcastGap || !stream.container.starts_with("mpeg"))) {
      step = gap;
    } else if (frames[i].duration * stream.tick > 0) {
      step = frames[i].duration * stream.tick;
    }
    times.push_back(times.back() + step);
  }
  return times;
}

// Containers round the times to their clock, and may cut the last frame short.
bool keeps_stated_rate(const std::vector<double>& times, const VideoStream& stream) {
  for (size_t i = 0; i < times.size(); ++i) {
    const double slack = i + 1 == times.size() ? 0.99 : std::min(1.01 * stream.tick * stream.stated_fps, 0.25);
    if (std::abs(times[i] * stream.stated_fps - static_cast<double>(i)) > slack) return false;
  }
  return true;
}

}  // namespace

FrameTimes::FrameTimes(const File& file, const VideoStream& stream, const DecodingLimits& limits) {
  refuse_if_long(file.name(), stream.stated_frames, limits);
  std::vector<Listed> frames = listed_packets(file, stream, limits);
  if (frames.empty()) frames = listed_frames(file, stream, limits);
  if (frames.empty()) refuse_as_no_image(file, "holds no image");
  times_ = times_of(frames, stream);
  is_steady_ = keeps_stated_rate(times_, stream);
  own_fps_ = is_steady_ ? stream.stated_fps : static_cast<double>(frames.size()) / times_.back();
  for (size_t i = 0; is_steady_ && i < times_.size(); ++i) times_[i] = static_cast<double>(i) / own_fps_;
}

int64_t FrameTimes::frames_at(std::optional<double> fps) const {
  if (is_untouched_at(fps)) return std::ssize(times_) - 1;
  return std::llround(std::clamp(times_.back() * fps.value_or(0) + 1e-6, 1.0, 1e15));
}

int64_t FrameTimes::source_of(int64_t index, std::optional<double> fps) const {
  if (is_untouched_at(fps)) return index;
  const double middle = (static_cast<double>(index) + 0.5 - 1e-6) / fps.value_or(1);
  return std::upper_bound(times_.begin(), times_.end() - 1, middle) - times_.begin() - 1;
}

// People write 29.97 for 30000/1001, and 23.98 for 24000/1001. A job that took its rate from a variable clip must make
// the same video when its settings are given again. A lone frame is an image, and has no rate.
bool FrameTimes::is_untouched_at(std::optional<double> fps) const {
  return !fps || times_.size() == 2 || std::abs(*fps / own_fps_ - 1) < (is_steady_ ? 2e-4 : 1e-12);
}

}  // namespace mutoscope
