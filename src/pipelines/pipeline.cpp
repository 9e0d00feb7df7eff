#include "mutoscope/pipeline.h"

#include "backends/select.h"
#include "core/machine.h"
#include "core/text.h"
#include "pipelines/output.h"
#include "pipelines/planner.h"
#include "pipelines/stages.h"

namespace mutoscope {
namespace {

NoteSink notes_to(const Observer& observer) {
  return observer.on_note ? observer.on_note : [](const std::string&) {};
}

ProgressSink progress_to(const Observer& observer, const char* stage, int64_t total = 1) {
  return [&observer, stage, total](double done) {
    if (observer.on_progress) observer.on_progress({stage, done, total});
  };
}

VideoFormat video_of(const Shape& latents, const wan::VaeConfig& vae, double fps) {
  return {.width = latents[3] * vae.space_stride(),
          .height = latents[2] * vae.space_stride(),
          .frames = (latents[1] - 1) * vae.time_stride() + 1,
          .fps = fps};
}

}  // namespace

class Pipeline::Implementation {
 public:
  explicit Implementation(const Options& options)
      : options_(options), model_(options.model), ops_(create_ops(options.backend, options.type, options.threads)) {
    if (options.max_memory && *options.max_memory <= 0) throw InputError("--max-memory must be positive");
  }

  Report plan(const Request& request, const Observer& observer) {
    const Job job = jobs_.read(request, true, notes_to(observer));
    return begin(job.settings.request, *planner_for(job), observer);
  }

  Report generate(const Request& request, const Observer& observer) {
    Job job = jobs_.read(request, false, notes_to(observer));
    const Settings& settings = job.settings;
    Report report = begin(settings.request, *planner_for(job), observer);
    const OutputDescription output{
        request.output, settings.latents,
        request.decode ? video_of(settings.latents, model_.vae(), settings.fps) : VideoFormat{.fps = settings.fps}};
    check_feasible(report.plan, output, request.inputs, observer);

    const Stopwatch text_time;
    if (!keeps_weights_) networks_.release();
    encode_prompts(networks_, job, progress_to(observer, "text"));
    report.seconds.text = text_time.seconds();

    const Stopwatch denoise_time;
    const Tensor latents = denoise(
        networks_, job, [&](WeightSet& weights) { load(weights, observer, report); },
        progress_to(observer, "denoise", settings.schedule.steps()));
    report.seconds.denoise = denoise_time.seconds() - report.seconds.load;

    const auto with_rescue = [&](const std::exception& failure) {
      return output.path.empty() ? failure.what()
                                 : concat(failure.what(), ". ", rescue_latents(output, latents, options_.model));
    };
    try {
      write_output(latents, output, observer, report);
    } catch (const Cancelled& failure) {
      throw Cancelled(with_rescue(failure));
    } catch (const std::exception& failure) {
      throw RunError(with_rescue(failure));
    }
    return finish(std::move(report));
  }

  Report decode(const std::string& path, const Request& request, const Observer& observer) {
    const wan::VaeConfig vae = model_.vae();
    const auto [latents, saved_fps] = read_latents(path, vae.channels);
    const double fps = checked_fps(request.fps.value_or(saved_fps.value_or(model_.default_fps())));
    const OutputDescription output{request.output, latents.shape(), video_of(latents.shape(), vae, fps)};
    Planner planner(model_, ops_.type());
    planner.add_decoding(latents.shape());
    const VideoFormat& video = output.video;
    Report report =
        begin({.width = video.width, .height = video.height, .frames = video.frames, .fps = fps, .output = output.path},
              planner, observer);
    check_feasible(report.plan, output, path, observer);
    write_output(latents, output, observer, report);
    return finish(std::move(report));
  }

 private:
  std::unique_ptr<Planner> planner_for(const Job& job) const {
    auto planner = std::make_unique<Planner>(model_, ops_.type());
    planner->add_sampling(job);
    if (job.settings.request.decode) planner->add_decoding(job.settings.latents);
    return planner;
  }

  Report begin(const Request& settings, const Planner& planner, const Observer& observer) {
    ops_.watch(observer.stop);
    ops_.take_tallies();
    Report report{.settings = settings,
                  .backend = ops_.backend().name(),
                  .device = ops_.backend().device(),
                  .type = std::string(name_of(ops_.type())),
                  .plan = planner.plan(),
                  .peak_bytes = peak_resident_bytes()};
    report.plan.available_bytes = options_.max_memory.value_or(available_memory() + networks_.loaded_bytes());
    keeps_weights_ = options_.keep_loaded && planner.resident_bytes() <= report.plan.available_bytes;
    return report;
  }

  void check_feasible(const Plan& plan, const OutputDescription& output, const std::string& input,
                      const Observer& observer) const {
    if (plan.peak_bytes > plan.available_bytes) {
      throw InputError(concat("this job needs ", format_bytes(static_cast<double>(plan.peak_bytes)), " of memory, but ",
                              options_.max_memory ? "--max-memory is " : "this machine has free only ",
                              format_bytes(static_cast<double>(plan.available_bytes)),
                              ". Lower -W, -H or --video-frames",
                              ops_.type() == DType::f32 ? ", or use --type bf16" : "", "; --dry-run shows the plan"));
    }
    std::vector<std::string> inputs = model_.files();
    inputs.push_back(input);
    check_output(output, inputs, observer.stop);
  }

  void load(WeightSet& weights, const Observer& observer, Report& report) {
    const Stopwatch stopwatch;
    if (!keeps_weights_) networks_.release(&weights);
    weights.load(progress_to(observer, "load"));
    report.seconds.load += stopwatch.seconds();
  }

  void write_output(const Tensor& latents, const OutputDescription& output, const Observer& observer, Report& report) {
    const VideoFormat& video = output.video;
    if (video.frames == 0) return OutputWriter(output, latents, observer.stop).publish();
    load(networks_.vae().weights, observer, report);
    const Stopwatch stopwatch;
    const ProgressSink progress = progress_to(observer, "decode", video.frames);
    progress(0);
    OutputWriter writer(output, latents, observer.stop);
    decode_latents(networks_, latents, [&](int64_t index, const Tensor& frame) {
      writer.write(frame);
      if (observer.on_frame) observer.on_frame({index, video.width, video.height, frame.floats()});
      progress(static_cast<double>(index + 1));
    });
    writer.publish();
    report.seconds.decode = stopwatch.seconds();
  }

  Report finish(Report report) {
    for (const auto& [name, tally] : ops_.take_tallies()) {
      report.operations.push_back({name, tally.calls, tally.seconds, tally.flops});
    }
    report.peak_bytes = peak_resident_bytes();
    if (!keeps_weights_) networks_.release();
    return report;
  }

  Options options_;
  ModelFolder model_;
  Ops ops_;
  Networks networks_{model_, ops_};
  JobReader jobs_{model_};
  bool keeps_weights_ = false;  // during the current job
};

Pipeline::Pipeline(const Options& options) : implementation_(std::make_unique<Implementation>(options)) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

Report Pipeline::plan(const Request& request, const Observer& observer) {
  return implementation_->plan(request, observer);
}

Report Pipeline::generate(const Request& request, const Observer& observer) {
  return implementation_->generate(request, observer);
}

Report Pipeline::decode(const std::string& latents, const Request& request, const Observer& observer) {
  return implementation_->decode(latents, request, observer);
}

}  // namespace mutoscope
