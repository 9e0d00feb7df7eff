#include "worker.h"

#include <algorithm>
#include <iomanip>
#include "api/split_choice.h"
#include "client_errors.h"
#include "log.h"
#include "platform/machine.h"
#include "saved_work.h"
#include "settings/message.h"
#include "thumbnail.h"

namespace mutoscope::server {
namespace {

Launch launch_for(const Config& config, Request usual, const std::stop_token& stop) {
  Launch launch = config.launch;
  // Spare LoRAs count against a job's memory, so under a budget there are none.
  launch.spare_lora_bytes = config.options.max_memory ? 0 : std::min(available_memory() / 16, int64_t{1} << 30);
  launch.may_form_teams = false;  // A later job may have only one guidance pass.
  usual.upsampler.clear();        // A second stage may need a LoRA that only a real job brings.
  return with_chosen_split(launch, config.options, usual, stop);
}

// A job that has no length yet gets it once the model has predicted it from the prompt.
void settle_length(Video& video, const Report& report, const Limits& limits) {
  if (video.settings.contains("frames")) return;
  if (report.frames > limits.frames) {
    throw InputError(message("the model predicts ", report.frames, " frames, but this server takes at most ",
                             limits.frames, ". Give {frames}"));
  }
  video.settings.update(postable_settings(report.settings));
  video.frames = report.frames;
  video.summary = report.summary;
}

}  // namespace

Worker::Worker(const Config& config, const Request& usual, const std::stop_token& stop)
    : config_(config), world_(*config.launch.world), pipeline_(config.options, launch_for(config, usual, stop)) {}

void Worker::log_notes(const Request& usual) try {
  pipeline_.plan(usual, {.on_note = [](const std::string& note) { log_line("note: ", note); }});
} catch (const InputError& error) {
  log_line("warning: a job with the default settings would fail: ", error.what());
}

void Worker::lead(Queue& queue, const Store& store, Metrics& metrics, const std::stop_token& stop) {
  while (std::optional<Queue::Turn> turn = queue.take(stop)) {
    Video& video = turn->video;
    const std::stop_callback on_stop(stop, [&turn] { turn->cancel.request_stop(); });
    const Video as_posted = video;
    const Stopwatch stopwatch;
    Report report;
    const auto fail = [&](const char* code, const Message& message) {
      log_line(video.id, " failed: ", message.text());
      video.status = kFailed;
      video.error_code = code;
      video.error_message = for_clients(message, config_, store.folder_of(video.id));
    };
    try {
      report = make(video, queue, store, turn->cancel.get_token());
      video.status = kCompleted;
      log_line(video.id, " completed in ", std::fixed, std::setprecision(1), stopwatch.seconds(), " s");
    } catch (const Cancelled&) {
      log_line(video.id, stop.stop_requested() ? " will go on at the next start" : " was cancelled");
    } catch (const InputError& error) {
      fail("invalid_job", error.message());
    } catch (const std::bad_alloc&) {
      fail("generation_failed", "out of memory. Make a smaller or shorter video");
    } catch (const std::exception& error) {
      fail("generation_failed", message_of(error));
    }
    const bool has_ended = video.status != kInProgress;
    if (has_ended) {
      video.completed_at = unix_time();
    } else {
      // A saved state is for the job as it was posted, without the length that the model has since predicted.
      std::tie(video.settings, video.frames, video.summary) =
          std::tie(as_posted.settings, as_posted.frames, as_posted.summary);
    }
    // A stop by the user does not count as one of the job's starts. The loss of a rank does, as the job may be its
    // cause.
    if (!has_ended && stop.stop_requested() && world_.was_interrupted()) video.starts -= 1;
    metrics.count_job(has_ended ? video.status : "cancelled", report);
    queue.end_turn(video, stop);
  }
}

void Worker::follow(const std::stop_token& stop) {
  while (!stop.stop_requested()) run_together("", {});
  throw Cancelled("interrupted");
}

Report Worker::make(Video& video, Queue& queue, const Store& store, const std::stop_token& cancel) {
  keep_saved_work(store, video);
  const std::string folder = store.folder_of(video.id);
  std::string thumbnail;
  int64_t frames = 0;
  const Observer observer{
      .on_frame =
          [&](const Frame& frame) {
            if (frame.index == 0 || frame.index == video.frames / 2) thumbnail = thumbnail_of(frame);
            if (frame.index + 1 < frames) return;
            // The video is published next, and a death after that must not cost the job.
            store.write_file(video.id, kThumbnailFile, thumbnail);
            queue.keep_outcome(video);
          },
      .on_progress =
          [&](const Progress& progress) {
            if (progress.stage == "denoise" && std::exchange(video.steps, progress.total) != progress.total)
              queue.keep_steps(progress.total);
            queue.show_progress(percent_of(progress), progress.seconds_left);
          },
      .stop = cancel,
      .on_preview = [&queue](const Frame& frame) { queue.show_preview(thumbnail_of(frame)); },
      // The stored line also has the guesses that filled in the job's settings.
      .on_summary =
          [&video](const std::string& line) { log_line(video.id, " ", video.summary.empty() ? line : video.summary); },
      .on_plan =
          [&](const Report& report) {
            settle_length(video, report, config_.limits);
            frames = report.frames;
          },
      .on_message =
          [&](const Message& message) {
            const std::string note = for_clients(message, config_, folder);
            if (std::ranges::count(video.notes, note) > 0) return;
            log_line(video.id, " note: ", message.text());
            video.notes.push_back(note);
          }};
  const ordered_json job{
      {"settings", video.settings}, {"loras", video.loras}, {"uploads", video.uploads}, {"folder", folder}};
  Report report;
  try {
    report = run_together(text_of(job), observer);
  } catch (const Cancelled&) {
    // The ranks may be stopped while they wait for each other, when the video is whole and its state is gone.
    if (!has_its_results(store, video)) throw;
  }
  keep_results(store, video);  // A state that the run could not use would stay otherwise.
  return report;
}

Report Worker::run_together(const std::string& job, Observer observer) {
  Report report;
  const std::stop_token cancel = observer.stop;
  const auto work = [&](const std::stop_token& give_up) {
    observer.stop = give_up;
    const ordered_json shared = ordered_json::parse(first_ranks_text(*world_.everyone(), job));
    Request request = request_of(shared["settings"], shared["uploads"].get<std::vector<std::string>>(),
                                 shared["folder"].get<std::string>());
    take_operators_settings(request, config_);
    request.loras = read_loras(shared["loras"]);
    if (!request.loras.empty()) {
      const AdapterList list(config_);
      for (Lora& lora : request.loras) lora = list.listed(std::move(lora));
    }
    report = pipeline_.generate(request, observer);
  };
  world_.run_job(work, cancel);
  return report;
}

}  // namespace mutoscope::server
