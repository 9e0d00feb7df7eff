#include "api/pipeline_implementation.h"
#include "api/running.h"
#include "core/text.h"
#include "engine/footage.h"
#include "engine/summary.h"
#include "engine/time_left.h"
#include "output/clip_run.h"
#include "output/composition.h"
#include "platform/machine.h"
#include "settings/checks.h"

namespace mutoscope {

Report Pipeline::Implementation::decode(const std::string& path, const Request& request, const Observer& observer) {
  const Running running(running_, ops_, observer.stop);
  model_.check_unchanged();
  const LatentSpace space = LatentSpace::of(model_, observer.stop);
  const SavedLatents saved = read_saved(path, space, request);
  const double fps = checked({.fps = request.fps.value_or(saved.fps.value_or(recipe_->default_fps()))}).fps.value_or(0);
  const Request joined = checked({.fps = fps,
                                  .fit = request.fit,
                                  .output = request.output,
                                  .init_video = request.init_video,
                                  .mask = request.mask,
                                  .audio = request.audio,
                                  .extend = request.extend});
  start_reading_media(false, observer);
  const auto footage = Footage::reopen(joined, saved.past_frames.value_or(0), context_for(joined, false, {}, observer));
  const std::unique_ptr<Decoding> decoding = decoding_with(footage.get(), *recipe_, saved.latents, fps);
  OutputDescription output = output_for(request, saved.latents, decoding->format(fps));
  describe_footage(footage.get(), joined, output);
  if (saved.past_frames && !output.past_frames) {
    notes_to(observer)(
        message("these latents were joined with a clip or a sound, which they don't hold. To join them again, ",
                "give the run's {extend}, {init_video}, {mask} and {audio}"));
  }
  const VideoFormat& video = output.video;
  Report report = report_of(
      {.width = video.width, .height = video.height, .frames = video.frames, .fps = fps, .output = output.path},
      plan_for(ranks_, nullptr, decoding.get()), decoding.get());
  check_memory(report.plan, "",
               [&](const Ranks& rank, int64_t budget) { return plan_for(rank, nullptr, decoding.get(), budget); });
  std::vector<std::string> inputs = files_named_by(joined);
  inputs.push_back(path);
  check_feasible(report.plan, output, inputs, observer);
  output.space = space;
  if (!request.no_record)
    output.record = saved.record.empty() ? record_of(options_, report, {}, stamp()) : saved.record;
  const std::string title = recipe_->title_for_decoding();
  report.summary = summary_of({concat(title.empty() ? model_.family().title : title, "'s VAE")}, report, nullptr);
  announce(report, observer);
  rescue_for(output).note_unfinished_runs(notes_to(observer), path);
  if (saved.latents.audio && saved.fps.value_or(fps) != fps) {
    notes_to(observer)(concat("the audio was made for ", *saved.fps, " frames a second, so it will be out of step"));
  }
  write_video(*decoding, output, with_time_left(observer, work_, false, ops_.backend()), report);
  return finish(std::move(report), observer);
}

void Pipeline::Implementation::write_output(const Decoding* decoding, const OutputDescription& output,
                                            const Observer& observer, Report& report) {
  if (decoding != nullptr) return write_video(*decoding, output, observer, report);
  report.settings.output = OutputWriter(output, {}, observer.stop).publish();
}

void Pipeline::Implementation::write_video(const Decoding& decoding, const OutputDescription& output,
                                           const Observer& observer, Report& report) {
  const Stopwatch stopwatch;
  const double loading_before = report.seconds.load;
  const Hooks hooks = hooks_for(observer, progress_to(observer, "decode", output.video.frames), report);
  report.settings.output = decode_clip(decoding, networks_, hooks, output, observer);
  report.seconds.decode = stopwatch.seconds() - (report.seconds.load - loading_before);
}

}  // namespace mutoscope
