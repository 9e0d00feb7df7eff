#include "formats/clip.h"

#include <stdexcept>
#include <vector>

#include "core/stop.h"
#include "core/text.h"
#include "formats/colours.h"
#include "formats/exif.h"
#include "formats/ffmpeg.h"
#include "formats/frame_times.h"
#include "formats/frames.h"
#include "formats/heif.h"
#include "formats/paths.h"
#include "formats/process.h"

namespace mutoscope {

struct ClipSource::Facts {
  std::string path;
  DecodingLimits limits;
  int64_t width = 0;
  int64_t height = 0;
  // A clip has either these images, or the rest.
  std::vector<std::string> images;
  File file;
  uint64_t inode = 0;
  VideoStream stream;
  std::optional<FrameTimes> times;
};

namespace {

uint64_t inode_of(const std::string& path) { return FileStatus::of(path).value_or(FileStatus()).inode; }

void check_frame_index(const Clip& clip, int64_t index) {
  if (index < 0 || index >= clip.frames()) throw std::logic_error("a clip was asked for a frame that it does not have");
}

// The clip has the size of its first image. A player would show the others whole, between black bars.
class ImageSequence final : public Clip {
 public:
  explicit ImageSequence(std::shared_ptr<const ClipSource::Facts> facts) : facts_(std::move(facts)) {}

  int64_t width() const override { return facts_->width; }
  int64_t height() const override { return facts_->height; }
  int64_t frames() const override { return std::ssize(facts_->images); }
  std::optional<double> own_fps() const override { return std::nullopt; }

  Tensor frame(int64_t index) override {
    check_frame_index(*this, index);
    throw_if_stopped(facts_->limits.stop);
    if (index != held_) {
      const Tensor image = read_image(facts_->images[index], facts_->limits);
      const bool fits = image.size(1) == width() && image.size(0) == height();
      levels_ = levels_of_values(fits ? image : resized(image, width(), height(), Filter::lanczos, Fit::pad));
      held_ = index;
    }
    return values_of_levels(levels_);
  }

 private:
  std::shared_ptr<const ClipSource::Facts> facts_;
  int64_t held_ = -1;
  Tensor levels_;  // One image may stand for every frame of a video, so the last one is kept.
};

class StreamedVideo final : public Clip {
 public:
  StreamedVideo(std::shared_ptr<const ClipSource::Facts> facts, const FrameTimes& times, std::optional<double> fps)
      : facts_(std::move(facts)), times_(times), fps_(fps) {}

  int64_t width() const override { return facts_->width; }
  int64_t height() const override { return facts_->height; }
  int64_t frames() const override { return times_.frames_at(fps_); }
  std::optional<double> own_fps() const override {
    return times_.frames_at(std::nullopt) > 1 ? std::optional(times_.own_fps()) : std::nullopt;
  }

  Tensor frame(int64_t index) override {
    check_frame_index(*this, index);
    throw_if_stopped(facts_->limits.stop);
    const int64_t source = times_.source_of(index, fps_);
    if (source != held_) go_to(source);
    return shown_colours(rgba_, facts_->stream, width(), height());
  }

  int64_t source_of(int64_t index) const override { return times_.source_of(index, fps_); }
  void pause() override { decoder_.reset(); }

 private:
  void go_to(int64_t source) {
    // A new ffmpeg drops the frames before its first without converting them, so it makes a long jump sooner.
    constexpr int64_t kShortJump = 64;
    try {
      if (!decoder_ || held_ < 0 || source < held_ || source > 2 * held_ + kShortJump) start_at(source);
      while (held_ < source) read_frame(held_ + 1);
    } catch (const RunError& error) {
      check_unchanged();
      refuse_frames(facts_->file, concat("is damaged, or can't be decoded, near its frame ", source), error,
                    facts_->limits);
    }
    check_unchanged();
    if (source == times_.source_of(frames() - 1, fps_)) decoder_.reset();
  }

  // A player keeps its window if the size changes, and shows frames of another shape whole, between black bars.
  std::string filters_from(int64_t source) const {
    const VideoStream& stream = facts_->stream;
    const std::string size =
        concat("'if(lt(dar*", height(), ",", width(), "*0.98-1),max(1,dar*", height(), "),", width(), ")':'if(gt(dar*",
               height(), ",", width(), "*1.02+1),max(1,", width(), "/dar),", height(), ")'");
    return concat(deinterlacing(stream), ",trim=start=", source, ",setpts=PTS-", source, "/TB,",
                  turning_upright(facts_->file.contents()), ",", to_rgba(stream, size), ",pad=", width(), ":", height(),
                  ":(ow-iw)/2:(oh-ih)/2");
  }

  void start_at(int64_t source) {
    check_unchanged();
    const std::string arguments = arguments_for_frames(
        facts_->file, facts_->stream, filters_from(source), times_.frames_at(std::nullopt) - source,
        concat("-pix_fmt ", rgba_format(facts_->stream), " -f rawvideo"), facts_->limits);
    rgba_.resize(rgba_bytes(facts_->stream, width(), height()));
    first_working_ffmpeg([&](const std::string& ffmpeg) {
      decoder_.emplace(command_of(ffmpeg, arguments), facts_->file, facts_->limits.stop);
      read_frame(source);
    });
  }

  void read_frame(int64_t source) {
    held_ = -1;
    if (!decoder_ || decoder_->read(std::as_writable_bytes(std::span(rgba_))) < rgba_.size())
      throw RunError(concat("it ends before the last of its ", times_.frames_at(std::nullopt), " frames"));
    held_ = source;
  }

  // Each ffmpeg opens the file by its name, which may have passed to another file.
  void check_unchanged() const {
    facts_->file.check_unchanged();
    if (inode_of(facts_->path) != facts_->inode)
      throw FileChanged(facts_->path + ": was replaced or removed while it was in use. Start again once it is whole");
  }

  std::shared_ptr<const ClipSource::Facts> facts_;
  const FrameTimes& times_;  // `facts_` keeps it alive.
  std::optional<double> fps_;
  std::optional<Process> decoder_;
  int64_t held_ = -1;  // `rgba_` holds this one of the video's own frames.
  std::string rgba_;
};

}  // namespace

std::unique_ptr<Clip> Clip::open(const std::string& path, std::optional<double> fps, const DecodingLimits& limits) {
  return ClipSource(path, image_size(first_frame_of(path), limits), limits).open(fps);
}

ClipSource::ClipSource(const std::string& path, std::pair<int64_t, int64_t> size, const DecodingLimits& limits) {
  Facts facts{path, limits, size.first, size.second};
  if (is_folder(path)) {
    facts.images = frames_in_folder(path);
    refuse_if_long(path, std::ssize(facts.images), limits);
  } else if (const File file = File::open(path); is_still(file) || is_heif(file.contents())) {
    facts.images = {path};
  } else {
    facts.file = file;
    facts.inode = inode_of(path);
    facts.stream = probe_video(file, limits);
    facts.times.emplace(file, facts.stream, limits);
    file.finish_reading();
  }
  facts_ = std::make_shared<const Facts>(std::move(facts));
}

std::unique_ptr<Clip> ClipSource::open(std::optional<double> fps) const {
  if (!(fps.value_or(1) > 0)) throw std::logic_error("a clip needs a positive rate");
  const std::optional<FrameTimes>& times = facts_->times;
  if (!times) return std::make_unique<ImageSequence>(facts_);
  refuse_if_long(facts_->path, times->frames_at(fps), facts_->limits);
  return std::make_unique<StreamedVideo>(facts_, *times, fps);
}

}  // namespace mutoscope
