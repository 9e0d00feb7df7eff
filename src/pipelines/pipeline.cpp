#include "mutoscope/pipeline.h"

#include <algorithm>

#include "backends/select.h"
#include "core/machine.h"
#include "core/text.h"
#include "pipelines/bindings.h"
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

// Marks a pipeline as running a job, and lets that job's stop request reach the operations.
class Running {
 public:
  Running(bool& flag, Ops& ops, const std::stop_token& stop) : flag_(flag), ops_(ops) {
    if (flag) throw InputError("a pipeline runs one job at a time, so an observer can't start another");
    ops.take_tallies();
    ops.watch(stop);
    flag = true;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    flag_ = false;
    ops_.watch({});
  }

 private:
  bool& flag_;
  Ops& ops_;
};

}  // namespace

class Pipeline::Implementation {
 public:
  explicit Implementation(const Options& options)
      : options_(options), model_(options.model), ops_(create_ops(options.backend, options.type, options.threads)) {
    if (options.max_memory && *options.max_memory <= 0) throw InputError("--max-memory must be positive");
  }

  Report plan(const Request& request, const Observer& observer) {
    const Running running(running_, ops_, observer.stop);
    const Job job = jobs_.read(request, true, notes_to(observer));
    Report report = begin(job.settings.request, *planner_for(job));
    pass_on_notes(observer);
    return report;
  }

  Report generate(const Request& request, const Observer& observer) {
    const Running running(running_, ops_, observer.stop);
    Job job = jobs_.read(request, false, notes_to(observer));
    const Settings& settings = job.settings;
    Report report = begin(settings.request, *planner_for(job));
    const OutputDescription output{
        request.output, settings.latents,
        request.decode ? video_of(settings.latents, model_.vae(), settings.fps) : VideoFormat{.fps = settings.fps}};
    check_feasible(report.plan, output, request.inputs, observer);

    const Stopwatch text_time;
    if (!keeps_weights_) networks_.release();
    encode_prompts(networks_, job, progress_to(observer, "text"));
    report.seconds.text = text_time.seconds();

    const Stopwatch denoise_time;
    const Tensor latents =
        denoise(networks_, job,
                {.bind = [this](Expert expert, int64_t step) { return bindings_.apply(expert, step); },
                 .load = [&](WeightSet& weights) { load(weights, observer, report); },
                 .progress =
                     [&](double done) {
                       pass_on_notes(observer);
                       progress_to(observer, "denoise", settings.schedule.steps())(done);
                     }});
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
    return finish(std::move(report), observer);
  }

  Report decode(const std::string& path, const Request& request, const Observer& observer) {
    const Running running(running_, ops_, observer.stop);
    const wan::VaeConfig vae = model_.vae();
    const auto [latents, saved_fps] = read_latents(path, vae.channels);
    const double fps = checked_fps(request.fps.value_or(saved_fps.value_or(model_.default_fps())));
    const OutputDescription output{request.output, latents.shape(), video_of(latents.shape(), vae, fps)};
    Planner planner(model_, ops_);
    planner.add_decoding(latents.shape());
    const VideoFormat& video = output.video;
    Report report =
        begin({.width = video.width, .height = video.height, .frames = video.frames, .fps = fps, .output = output.path},
              planner);
    check_feasible(report.plan, output, path, observer);
    write_output(latents, output, observer, report);
    return finish(std::move(report), observer);
  }

  Bindings& bindings() { return bindings_; }

  void bind(std::vector<Binding> bindings) {
    std::vector<Binding> previous = bindings_.current();
    bindings_.choose(std::move(bindings));
    try {
      apply_bindings();
    } catch (...) {
      bindings_.choose(std::move(previous));  // the next step puts the weights back
      throw;
    }
  }

  // During a job, that is left to its next step.
  void apply_bindings() {
    if (!running_) bindings_.apply_to_all();
  }

 private:
  std::unique_ptr<Planner> planner_for(const Job& job) const {
    auto planner = std::make_unique<Planner>(model_, ops_);
    planner->add_sampling(job);
    if (job.settings.request.decode) planner->add_decoding(job.settings.latents);
    return planner;
  }

  Report begin(const Request& settings, const Planner& planner) {
    Report report{.settings = settings,
                  .backend = ops_.backend().name(),
                  .device = ops_.backend().device(),
                  .type = std::string(name_of(ops_.type())),
                  .plan = planner.plan(),
                  .peak_bytes = peak_resident_bytes()};
    report.plan.peak_bytes += bindings_.bytes();
    report.plan.available_bytes =
        options_.max_memory.value_or(ops_.backend().available_bytes() + networks_.loaded_bytes() + bindings_.bytes());
    keeps_weights_ =
        options_.keep_loaded && planner.resident_bytes() + bindings_.bytes() <= report.plan.available_bytes;
    return report;
  }

  void check_feasible(const Plan& plan, const OutputDescription& output, const std::string& input,
                      const Observer& observer) const {
    if (plan.peak_bytes > plan.available_bytes) {
      const bool on_gpu = ops_.backend().place() == Place::device;
      const std::string holder = on_gpu ? "the GPU has free only " : "this machine has free only ";
      throw InputError(concat(
          "this job needs ", format_bytes(static_cast<double>(plan.peak_bytes)), " of memory, but ",
          options_.max_memory ? "--max-memory is " : holder, format_bytes(static_cast<double>(plan.available_bytes)),
          ". Lower -W, -H or --video-frames", ops_.type() == DType::f32 ? ", or use --type bf16" : "",
          on_gpu ? ", or use --backend cpu" : "", "; --dry-run shows the plan"));
    }
    std::vector<std::string> inputs = model_.files();
    std::ranges::copy(bindings_.files(), std::back_inserter(inputs));
    inputs.push_back(input);
    check_output(output, inputs, observer.stop);
    if (const std::string stale = VideoWriter::stale_frame_after(output.path, output.video.frames); !stale.empty()) {
      notes_to(observer)(stale + " and the frames after it are an earlier clip's, and are left as they are");
    }
    pass_on_notes(observer);
  }

  void load(WeightSet& weights, const Observer& observer, Report& report) {
    const Stopwatch stopwatch;
    if (!keeps_weights_) networks_.release(&weights);
    weights.load(progress_to(observer, "load"));
    ops_.backend().finish();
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

  void pass_on_notes(const Observer& observer) const {
    std::ranges::for_each(ops_.backend().take_notes(), notes_to(observer));
  }

  Report finish(Report report, const Observer& observer) {
    pass_on_notes(observer);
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
  Bindings bindings_{model_, networks_, options_.adapter_mode};
  bool running_ = false;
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

Adapter Pipeline::add_adapter(const std::string& path, const AdapterOptions& options, const Observer& observer) {
  return implementation_->bindings().add(path, options, notes_to(observer));
}

void Pipeline::remove_adapter(const Adapter& adapter) {
  implementation_->bindings().remove(adapter);
  implementation_->apply_bindings();
}

void Pipeline::bind(std::vector<Binding> bindings) { implementation_->bind(std::move(bindings)); }

std::vector<Binding> Pipeline::bindings() const { return implementation_->bindings().current(); }

std::vector<std::string> Pipeline::bindable_weights() { return implementation_->bindings().bindable_weights(); }

}  // namespace mutoscope
