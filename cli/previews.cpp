#include "previews.h"

#include <algorithm>
#include <filesystem>

#include "flags.h"
#include "formats/comment.h"
#include "formats/frame_names.h"
#include "formats/paths.h"
#include "formats/video.h"
#include "settings/checks.h"
#include "settings/message.h"

namespace mutoscope::cli {
namespace {

bool names_a_png(const std::string& path) { return ascii_lowercase(path).ends_with(".png"); }

// Neither file need exist yet.
bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code error;
  const auto resolved = [&error](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(target_of(path), error), error);
  };
  return std::filesystem::equivalent(a, b, error) || resolved(a) == resolved(b);
}

class PreviewWriter {
 public:
  PreviewWriter(const Arguments& arguments, const Observer& observer)
      : path_(arguments.preview_path.empty() ? "preview.png" : arguments.preview_path),
        prompt_file_(arguments.prompt_file),
        note_(notes_to(observer)),
        stop_(observer.stop) {}

  // A preview that would replace one of the job's own files is a mistake, which is refused before the work starts.
  void start(const Report& report) {
    const Request& settings = report.settings;
    own_files_ = files_named_by(settings);
    if (!prompt_file_.empty()) own_files_.push_back(prompt_file_);
    for (int64_t frame = 0; frame < (names_a_png(settings.output) ? report.frames : 1); ++frame)
      own_files_.push_back(destination_of(settings.output, frame));
    check(destination_of(path_, written_));
    if (!settings.decode) note_(message("there are no previews with {decode}, since the VAE makes them"));
  }

  void write(const Frame& frame) {
    const std::string path = destination_of(path_, written_++);
    try {
      check(path);
      check_writable(path, 0, {});
      VideoWriter image(path, {frame.width, frame.height, 1, 1}, {}, "", stop_);
      image.write(frame.rgb);
      image.publish();
    } catch (const Cancelled&) {
      // The job notices the stop at its next operation, and saves its work.
      return;
    } catch (const std::exception& failure) {
      if (!std::exchange(has_failed_, true)) note_(concat("a preview was not written: ", failure.what()));
    }
  }

 private:
  // An image with a record is an earlier result, from which this job may have taken its settings.
  void check(const std::string& path) const {
    const bool is_own =
        std::ranges::any_of(own_files_, [&](const std::string& own) { return is_same_file(path, own); });
    if (!is_own && (!is_file(path) || !holds_a_record(path))) return;
    throw InputError(concat(path, ": a preview can't go there, since it is ",
                            is_own ? "an input or the output" : "the result of an earlier run",
                            ". Give --preview another file"));
  }

  bool holds_a_record(const std::string& path) const try {
    return read_comment(File::open(path), stop_).value_or("").starts_with('{');
  } catch (const InputError&) {
    return false;
  }

  std::string path_;
  std::string prompt_file_;
  NoteSink note_;
  std::stop_token stop_;
  std::vector<std::string> own_files_;
  int64_t written_ = 0;
  bool has_failed_ = false;
};

}  // namespace

// stable-diffusion.cpp's --preview names a method. All of its methods are taken to mean the VAE.
void add_preview_flags(Flags& flags, Arguments& arguments) {
  const auto take_path = [&arguments](const std::string& flag, const std::string& text) {
    if (!names_a_png(text))
      throw InputError(concat(flag, " is ", quote(text), ", but previews are PNGs. Give a name such as preview.png"));
    arguments.preview_path = text;
  };
  flags.add("--preview", "FILE", "keep a picture of the video so far in this .png; vae means preview.png",
            [&arguments, take_path](const std::string& flag, const std::string& text) {
              arguments.previews = text != "none";
              if (text != "none" && text != "vae" && text != "tae" && text != "proj") take_path(flag, text);
            });
  flags.add("--preview-path", "FILE", "the same, as stable-diffusion.cpp spells it", take_path);
  flags.add("--preview-interval", "N", "preview every N steps; by default they add at most a tenth to the time",
            [&arguments](const std::string& flag, const std::string& text) {
              arguments.launch.preview_interval =
                  within<int64_t>(flag.c_str(), number_in<int64_t>(flag, text), 1, INT32_MAX);
            });
}

void write_previews(const Arguments& arguments, Observer& observer) {
  const bool is_implied = !arguments.preview_path.empty() || arguments.launch.preview_interval;
  if (!arguments.previews.value_or(is_implied) || !arguments.leads()) return;
  const auto writer = std::make_shared<PreviewWriter>(arguments, observer);
  observer.on_plan = [writer, next = observer.on_plan](const Report& report) {
    writer->start(report);
    if (next) next(report);
  };
  observer.on_preview = [writer](const Frame& frame) { writer->write(frame); };
}

}  // namespace mutoscope::cli
