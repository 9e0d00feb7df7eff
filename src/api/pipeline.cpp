#include "mutoscope/pipeline.h"

#include <algorithm>
#include <boost/scope/scope_exit.hpp>
#include <set>
#include <stdexcept>

#include "api/job_loras.h"
#include "api/job_transformer.h"
#include "api/preflight.h"
#include "api/requests.h"
#include "api/running.h"
#include "api/split_choice.h"
#include "core/text.h"
#include "engine/bindings.h"
#include "engine/images.h"
#include "engine/media.h"
#include "engine/plan_notes.h"
#include "engine/rank_context.h"
#include "engine/resolving.h"
#include "engine/sparse_attention.h"
#include "engine/summary.h"
#include "families/registry.h"
#include "formats/paths.h"
#include "model_files/component.h"
#include "model_files/default_type.h"
#include "model_files/downloads.h"
#include "output/chunk_run.h"
#include "output/clip_run.h"
#include "output/composition.h"
#include "output/preview.h"
#include "output/saved_video.h"
#include "platform/machine.h"
#include "rewriter/rewriter.h"
#include "settings/record.h"

namespace mutoscope {
namespace {

ProgressSink progress_to(const Observer& observer, const char* stage, int64_t total = 1) {
  return [&observer, stage, total](double done) {
    if (observer.on_progress) observer.on_progress({stage, done, total});
  };
}

Observer noting_once(Observer observer) {
  observer.on_message = [noted = std::make_shared<std::set<std::string>>(),
                         tell = notes_to(observer)](const Message& note) {
    if (noted->insert(note.text()).second) tell(note);
  };
  return observer;
}

}  // namespace

class Pipeline::Implementation {
 public:
  Implementation(const Options& options, const Launch& launch)
      : options_(options), launch_(launch), context_(options, launch, stored_eight_bit_format(model_)) {
    bindings_.use_transformer(first_transformer(model_));
  }

  Report plan(const Request& typed, const Observer& observer) {
    const Running running(running_, ops_, observer.stop);
    const Request request = take_in(typed, observer);
    // The model won't read a prompt that is to be rewritten, so no note should be about it.
    Request planned = request;
    if (is_to_be_rewritten(request)) planned.prompt.clear();
    const std::unique_ptr<Job> job = read_job(planned, true, observer);
    const Plan plan =
        context_.plan_all([&](const Ranks& rank) { return plan_for(rank, job.get(), decoding_for(*job, rank).get()); });
    pass_on_notes(observer);
    note_assumed_length(*job, observer);
    Report report = report_of(*job, plan, decoding_for(*job, {}).get());
    report.settings.prompt = request.prompt;
    if (is_to_be_rewritten(request)) report.rewriter_plan = plan_rewriter(request, observer);
    return report;
  }

  void check(const Request& typed, const Observer& observer) {
    const Running running(running_, ops_, observer.stop);
    const Request request = take_in(typed, observer);
    check_job(request, observer);
    if (is_to_be_rewritten(request)) plan_rewriter(request, observer);
  }

  Report generate(const Request& typed, const Observer& observer) {
    const Running running(running_, ops_, observer.stop);
    // The file is opened here before the job opens it, so `inputs` will show any change that the job could see.
    const File inputs = typed.inputs.empty() ? File() : File::open(typed.inputs);
    Request request = take_in(typed, observer);
    if (is_to_be_rewritten(request)) request = rewritten(request, observer);
    // A job whose length is predicted is read and checked twice.
    const Observer reader = noting_once(observer);
    std::unique_ptr<Job> job = read_job(request, false, reader);
    if (!context_.is_alone()) {
      context_.check_same_job(record_of(options_, report_of(job->settings(), {}, nullptr), bindings_.current(), {}),
                              recipe_->transformer(networks_, Expert::low_noise));
    }
    // However the job ends, the next one's plan must find the host's memory free.
    const boost::scope::scope_exit unpin([this] { networks_.unpin(); });
    try {
      const Stopwatch prediction_time;
      const bool predicts = job->assumes_length();
      if (predicts) job = with_predicted_length(std::move(job), request, reader);
      const double text_seconds = prediction_time.seconds();
      Report report = run(*job, inputs, predicts ? reader : observer);
      report.seconds.text += text_seconds;
      wait_for_all(ranks_.everyone());
      return report;
    } catch (const Cancelled&) {
      // Rank 0 may have been killed.
      if (!ranks_.leads() && !request.output.empty()) Staging::remove_abandoned(request.output);
      throw;
    }
  }

  Report decode(const std::string& path, const Request& request, const Observer& observer) {
    const Running running(running_, ops_, observer.stop);
    model_.check_unchanged();
    const LatentSpace space = LatentSpace::of(model_, observer.stop);
    const SavedLatents saved = read_saved(path, space, request);
    const double fps =
        checked({.fps = request.fps.value_or(saved.fps.value_or(recipe_->default_fps()))}).fps.value_or(0);
    const Request joined = checked({.fps = fps,
                                    .fit = request.fit,
                                    .output = request.output,
                                    .init_video = request.init_video,
                                    .mask = request.mask,
                                    .audio = request.audio,
                                    .extend = request.extend});
    start_reading_media(false, observer);
    const auto footage =
        Footage::reopen(joined, saved.past_frames.value_or(0), context_for(joined, false, {}, observer));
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
    write_video(*decoding, output, observer, report);
    return finish(std::move(report), observer);
  }

  PipelineLoras& loras() { return loras_; }
  bool is_running() const { return running_; }

 private:
  struct Prepared {
    Report report;
    OutputDescription output;
  };

  // The result is ready for its family: its networks are on disk and its LoRAs are in use.
  Request take_in(const Request& typed, const Observer& observer) {
    if (launch_.lacks_prompt && !has_prompt_embeddings(typed))
      throw InputError("a prompt is needed, as in -p \"a red circle moving left\"");
    Request request = accepted(typed, options_, model_);
    request.upsampler = downloaded(request.upsampler, "upsampler", observer);
    request.rewriter = downloaded(request.rewriter, "rewriter", observer);
    bindings_.use_transformer(transformer_for_job(model_, request, launch_, observer));
    loras_.use_for_job(request.loras, observer);
    return request;
  }

  // A user who names a VAE may know better, so only the family is checked then.
  SavedLatents read_saved(const std::string& path, const LatentSpace& space, const Request& request) const {
    return read_latents(path, *recipe_, options_.vae.empty() ? space : LatentSpace{space.family},
                        output_of(request, networks_));
  }

  std::optional<SavedVideo> latents_to_extend(const Request& request, const Observer& observer) const {
    if (request.extend.empty() || is_folder(request.extend) || !is_safetensors(File::open(request.extend))) return {};
    const LatentSpace space =
        launch_.has_outlines ? LatentSpace{std::string(model_.family().name)} : LatentSpace::of(model_, observer.stop);
    return video_saved_in(request.extend, read_saved(request.extend, space, request), output_of(request, networks_));
  }

  void start_reading_media(bool only_to_plan, const Observer& observer) {
    const int64_t host_bytes = ops_.backend().place() == Place::host
                                   ? options_.max_memory.value_or(context_.free_bytes() + networks_.loaded_bytes())
                                   : available_memory();
    media_ = {launch_.image_bytes.value_or(host_bytes - kProgramBytes), only_to_plan, observer.stop};
  }

  JobContext context_for(const Request& request, bool only_to_plan, std::span<const LabelledLora> loras,
                         const Observer& observer) {
    return {model_, only_to_plan, media_, notes_to(observer), loras, latents_to_extend(request, observer)};
  }

  void check_job(const Request& request, const Observer& observer) {
    const std::unique_ptr<Job> job = read_job(request, false, observer);
    note_assumed_length(*job, observer);
    prepare(*job, decoding_for(*job, ranks_).get(), observer);
  }

  static void note_assumed_length(const Job& job, const Observer& observer) {
    if (!job.assumes_length()) return;
    notes_to(observer)(message("the model will predict the length from the prompt, so this assumes ",
                               *job.settings().frames, " frames. Give {frames} to fix the length"));
  }

  std::unique_ptr<Job> with_predicted_length(std::unique_ptr<Job> first, Request request, const Observer& observer) {
    prepare(*first, decoding_for(*first, ranks_).get(), observer);  // A mistake should not wait for the text encoder.
    encode_prompts(*first, observer);
    request.frames = first->predict_frames(networks_, notes_to(observer));
    std::unique_ptr<Job> job = read_job(std::move(request), false, observer);
    job->take_prompts_from(*first);
    return job;
  }

  void encode_prompts(Job& job, const Observer& observer) {
    if (!keeps_weights_) networks_.release();
    bindings_.apply_to_text(notes_to(observer));
    job.encode_prompts(networks_, progress_to(observer, "text"));
  }

  Rewritten run_rewriter(const Request& request, const RewriteMode& mode, const Observer& observer) const {
    const auto context = rewriter_context_ ? rewriter_context_ : context_for_rewriter(options_, launch_);
    return rewrite_prompt(options_, *context, request, mode, observer);
  }

  Plan plan_rewriter(const Request& request, const Observer& observer) const {
    return run_rewriter(request, {.only_to_plan = true}, {.stop = observer.stop}).report.plan;
  }

  Request rewritten(Request request, const Observer& observer) {
    check_job(request, {.stop = observer.stop});  // A mistake should not wait for the rewriter's long work.
    // The weights of earlier jobs stay only if the rewriter fits beside them.
    if (options_.keep_loaded) {
      const Plan needs = plan_rewriter(request, observer);
      if (needs.peak_bytes + (options_.max_memory ? networks_.loaded_bytes() : 0) > needs.available_bytes)
        networks_.release();
    }
    request.prompt = run_rewriter(request, {}, observer).text;
    if (observer.on_prompt) {
      observer.on_prompt(request.prompt);
    } else {
      notes_to(observer)("the prompt is rewritten as: " + request.prompt);
    }
    return without_rewriter(request);
  }

  static void announce(const Report& report, const Observer& observer) {
    if (observer.on_plan) observer.on_plan(report);
    if (observer.on_summary) observer.on_summary(report.summary);
  }

  // Only rank 0 writes.
  OutputDescription output_for(const Request& request, Latents latents, const VideoFormat& video) const {
    OutputDescription output{ranks_.leads() ? request.output : "", std::move(latents), video};
    if (!request.overwrite && !output.path.empty()) output.path = output.names.emplace(output.path).first();
    return output;
  }

  Rescue rescue_for(const OutputDescription& output) const { return {output, options_, launch_.stays_beside_output}; }

  ModelStamp stamp() const { return {std::string(model_.family().name), model_.fingerprints()}; }

  // `prepare` plans the job, and makes the checks that need the plan.
  Prepared prepare(const Job& job, Decoding* decoding, const Observer& observer) {
    Report report = report_of(job, plan_for(ranks_, &job, decoding), decoding);
    const double fps = *report.settings.fps;
    OutputDescription output = output_for(job.settings(), job.placeholders(),
                                          decoding != nullptr ? decoding->format(fps) : VideoFormat{.fps = fps});
    describe_footage(job.footage(), job.settings(), output);
    check_memory(report.plan, job.ways_to_shrink(), [&](const Ranks& rank, int64_t budget) {
      return plan_for(rank, &job, decoding_for(job, rank).get(), budget);
    });
    media_.check_room();
    if (const std::string& upsampler = job.settings().upsampler; !upsampler.empty() && !launch_.has_outlines)
      check_weights(parts::Contents::read(upsampler, model_.families()).whole, observer);
    std::vector<std::string> files = files_named_by(job.settings());
    std::ranges::move(job.further_files(), std::back_inserter(files));
    check_feasible(report.plan, output, files, observer);
    wait_for_all(ranks_.everyone());
    return {std::move(report), std::move(output)};
  }

  Report run(Job& job, const File& inputs, const Observer& observer) {
    const std::unique_ptr<Decoding> decoding = decoding_for(job, ranks_);
    Prepared prepared = prepare(job, decoding.get(), observer);
    auto& [report, output] = prepared;
    announce(report, observer);
    if (options_.max_memory) notes_to(observer)(needs_of(report.plan));
    if (!output.path.empty()) output.space = LatentSpace::of(model_, observer.stop);
    const bool has_record = !output.path.empty() && !job.settings().no_record;
    if (has_record) output.record = record_of(options_, report, bindings_.current(), stamp());
    const auto final_record = [&] {
      report.attention = attention_reached(report.settings, ops_, ranks_);
      return has_record && report.attention ? with_attention(output.record, *report.attention) : output.record;
    };
    const Rescue rescue = rescue_for(output);
    rescue.note_unfinished_runs(notes_to(observer), job.settings().extend);

    const Stopwatch text_time;
    encode_prompts(job, observer);
    report.seconds.text = text_time.seconds();

    const Stopwatch denoise_time;
    const bool chunked = output.latents.is_chunked();
    // A whole clip has read all of its inputs by its first step. Chunks go on reading their noise.
    const auto progress = [&, show = progress_to(observer, "denoise", job.steps())](double done) {
      if (chunked || done == 0) inputs.check_unchanged();
      show(done);
    };
    Hooks hooks = hooks_for(observer, progress, report, !chunked);
    Journal journal(output);
    if (chunked) {
      if (!keeps_weights_) networks_.release();
      const ChunkResult result =
          run_chunks(job, decoding.get(), networks_, hooks, output, observer, rescue, context_.world(), final_record);
      report.seconds.decode = result.seconds;
      if (ranks_.leads()) report.settings.output = result.path;
    } else {
      if (observer.on_preview && decoding)
        hooks.preview = Previewer(*recipe_, networks_, job, report, spare_bytes_, observer);
      output.latents = rescue.guard_sampling(job, networks_, hooks, inputs, journal);
      output.record = final_record();
    }
    report.seconds.denoise = denoise_time.seconds() - report.seconds.load - report.seconds.decode;
    if (!chunked && ranks_.leads())
      rescue.guard_output([&] { write_output(decoding.get(), output, observer, report); }, journal);
    return finish(std::move(report), observer);
  }

  std::unique_ptr<Job> read_job(Request request, bool only_to_plan, const Observer& observer) {
    if (!only_to_plan) {
      model_.check_unchanged();
      bindings_.check_unchanged();
    }
    start_reading_media(only_to_plan, observer);
    const std::vector<LabelledLora> loras = loras_.labelled();
    identity_ = recipe_->identify(loras, request, notes_to(observer));
    if (!model_.qkv_remark().empty()) identity_.guesses.push_back(model_.qkv_remark());
    if (identity_.title.empty()) identity_.title = model_.family().title;
    ops_.use_sparsity(resolve_sparsity(request, ops_, notes_to(observer)));
    std::unique_ptr<Job> job = recipe_->read_job(request, context_for(request, only_to_plan, loras, observer));
    note_frames_taken(request, media_, notes_to(observer));
    // Without steps, the settings would be taken for those of a decoding, and lose their seed.
    if (!job->settings().steps) throw std::logic_error("a job's settings must have its steps");
    recipe_->check_loras(loras, job->settings(), identity_, notes_to(observer));
    // A pipeline that runs many jobs may hold a second-stage binding for its other jobs, so this is only a note.
    if (request.upsampler.empty() && std::ranges::count(bindings_.current(), Stages::second, &Binding::stages) > 0) {
      notes_to(observer)(
          message("there is no {upsampler} and so no second stage; the LoRAs for that stage are not used"));
    }
    if (bindings_.change_by_frame() && job->chunk_starts().empty())
      throw InputError(message("{loras_at} is for a video that is made chunk by chunk or in windows. Use {loras}"));
    note_unused_changes(job->chunk_starts(), job->settings(), bindings_.current(), notes_to(observer));
    if (bindings_.change()) job->expect_changing_adapters();
    if (!context_.is_alone()) settle_split(*job, only_to_plan && launch_.leaves_split_open());
    return job;
  }

  void settle_split(const Job& job, bool chooses) {
    // Only a decoding that runs beside the transformer bears on the choice.
    const auto plan_one = [&](const Ranks& rank) {
      return plan_for(rank, &job, job.placeholders().is_chunked() ? decoding_for(job, rank).get() : nullptr);
    };
    const int64_t heads = recipe_->transformer(networks_, Expert::low_noise).weights.most_heads();
    if (chooses) context_.plan_for(cheapest_split(job, context_.count(), heads, launch_.may_form_teams, plan_one));
    for (const Expert expert : recipe_->experts())
      context_.check_split(recipe_->transformer(networks_, expert), job.passes(), job.splits_sequence());
  }

  std::unique_ptr<Decoding> decoding_for(const Job& job, const Ranks& rank) const {
    if (!job.settings().decode || !rank.leads()) return nullptr;
    auto decoding = decoding_with(job.footage(), *recipe_, job.placeholders(), *job.settings().fps);
    if (!job.chunk_starts().empty()) decoding->expect_windows();
    return decoding;
  }

  // `job` or `decoding` may be null. A `budget` takes the place of the pipeline's `max_memory`.
  Plan plan_for(const Ranks& rank, const Job* job, Decoding* decoding, std::optional<int64_t> budget = {}) {
    const int64_t held = bindings_.bytes(budget ? std::optional(loras_.most_copied_under(budget)) : std::nullopt);
    if (!budget) budget = options_.max_memory;
    Planner planner(networks_, rank, context_.budget(budget, networks_.loaded_bytes(), held, model_.tokenizer_bytes()));
    const bool together = job != nullptr && decoding != nullptr && job->placeholders().is_chunked();
    // Input images can take more memory than a small model does.
    if (job != nullptr && media_.bytes() > 0) planner.add_host_work("images", media_.bytes());
    if (together) {
      decoding->plan(planner);
      planner.hold_last();
    }
    if (job != nullptr) job->plan(planner);
    if (decoding != nullptr && !together) decoding->plan(planner);
    int64_t left_by_other_jobs = networks_.loaded_bytes();
    for (const Plan::Network& network : planner.plan().networks)
      left_by_other_jobs -= networks_.loaded_bytes(network.name);
    keeps_weights_ = options_.keep_loaded && left_by_other_jobs <= planner.spare_bytes();
    spare_bytes_ =
        keeps_weights_ ? planner.spare_bytes() - left_by_other_jobs : planner.spare_bytes_beside_transformer();
    planned_parts_ = planner.networks().parts();
    return planner.plan();
  }

  Report report_of(const Request& settings, const Plan& plan, const Decoding* decoding) const {
    const VideoFormat video = decoding != nullptr
                                  ? decoding->format(1)
                                  : VideoFormat{settings.width.value_or(0), settings.height.value_or(0)};
    return {.settings = settings,
            .backend = ops_.backend().name(),
            .device = ops_.backend().device(),
            .type = ops_.type_name(),
            .plan = plan,
            .peak_bytes = peak_resident_bytes(),
            .frames = video.frames,
            .width = video.width,
            .height = video.height,
            .guidance_ranks = context_.split().teams,
            .sequence_ranks = context_.split().sequence};
  }

  Report report_of(const Job& job, const Plan& plan, const Decoding* decoding) const {
    Report report = report_of(job.settings(), plan, decoding);
    report.summary = summary_of(identity_, report, &job);
    return report;
  }

  void check_memory(const Plan& plan, const Message& ways_to_shrink, const RankContext::Replanner& replan) const {
    context_.check_memory(plan, remedies_for(plan, ways_to_shrink, bindings_.bytes()), replan);
  }

  void check_feasible(const Plan& plan, const OutputDescription& output, std::vector<std::string> inputs,
                      const Observer& observer) const {
    for (const std::string& part : planned_parts_) {
      model_.require_listed(part);
      if (!launch_.has_outlines) check_weights(model_.checkpoint(part), observer);
    }
    std::ranges::copy(model_.files(), std::back_inserter(inputs));
    std::ranges::copy(bindings_.files(), std::back_inserter(inputs));
    check_destination(output, plan, inputs, observer);
    pass_on_notes(observer);
  }

  // If `alone` is true, loading a network unloads the others, unless the job keeps its weights.
  Hooks hooks_for(const Observer& observer, const ProgressSink& progress, Report& report, bool alone = true) {
    return {.bind = [this](const StepPosition& position) { return bindings_.apply(position); },
            .load =
                [this, &observer, &report, alone](AnyNetwork& network) {
                  if (alone && !keeps_weights_) networks_.release(&network);
                  load(network, observer, report);
                },
            .progress =
                [this, &observer, progress](double done) {
                  pass_on_notes(observer);
                  progress(done);
                },
            .cache = report.cache};
  }

  void load(AnyNetwork& network, const Observer& observer, Report& report) {
    const Stopwatch stopwatch;
    const Plan::Network& planned = *std::ranges::find(report.plan.networks, network.name, &Plan::Network::name);
    note_squeezing(planned, notes_to(observer));
    network.weights.stream_bytes(planned.streamed_bytes, planned.pinned_bytes);
    network.weights.load(progress_to(observer, "load"));
    ops_.backend().finish();
    report.seconds.load += stopwatch.seconds();
  }

  void write_output(const Decoding* decoding, const OutputDescription& output, const Observer& observer,
                    Report& report) {
    if (decoding != nullptr) return write_video(*decoding, output, observer, report);
    report.settings.output = OutputWriter(output, {}, observer.stop).publish();
  }

  void write_video(const Decoding& decoding, const OutputDescription& output, const Observer& observer,
                   Report& report) {
    const Stopwatch stopwatch;
    const double loading_before = report.seconds.load;
    const Hooks hooks = hooks_for(observer, progress_to(observer, "decode", output.video.frames), report);
    report.settings.output = decode_clip(decoding, networks_, hooks, output, observer);
    report.seconds.decode = stopwatch.seconds() - (report.seconds.load - loading_before);
  }

  void pass_on_notes(const Observer& observer) const {
    std::ranges::for_each(ops_.backend().take_notes(), notes_to(observer));
  }

  Report finish(Report report, const Observer& observer) {
    pass_on_notes(observer);
    report.operations = operations_of(ops_);
    report.peak_bytes = peak_resident_bytes();
    if (!keeps_weights_) networks_.release();
    return report;
  }

  Options options_;
  Launch launch_;
  std::shared_ptr<const ModelFolder> own_model_ =
      launch_.model ? launch_.model : std::make_shared<ModelFolder>(options_, all_families());
  const ModelFolder& model_ = *own_model_;
  std::unique_ptr<Recipe> recipe_ = model_.family().recipe(model_);
  RankContext context_;
  std::shared_ptr<RankContext> rewriter_context_ =
      launch_.has_rewriter ? context_for_rewriter(options_, launch_) : nullptr;
  Ops& ops_ = context_.ops();
  const Ranks& ranks_ = context_.ranks();
  Networks networks_{model_, ops_, ranks_};
  PipelineLoras loras_{model_, *recipe_, networks_, options_, launch_};
  Bindings& bindings_ = loras_.bindings();
  // These three members belong to the current job.
  Identity identity_;
  MediaReader media_{0, true, {}};
  std::set<std::string> planned_parts_;
  bool running_ = false;
  bool keeps_weights_ = false;  // This applies to the current job.
  int64_t spare_bytes_ = 0;     // This much memory is spare while the current job denoises.
};

Pipeline::Pipeline(const Options& options) : Pipeline(options, Observer()) {}
Pipeline::Pipeline(const Options& options, const Observer& observer)
    : Pipeline(downloaded(options, all_families(), observer), Launch()) {}
Pipeline::Pipeline(const Options& options, const Launch& launch)
    : implementation_(std::make_unique<Implementation>(options, launch)) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

Report Pipeline::plan(const Request& request, const Observer& observer) {
  return implementation_->plan(request, observer);
}

void Pipeline::check(const Request& request, const Observer& observer) { implementation_->check(request, observer); }

Report Pipeline::generate(const Request& request, const Observer& observer) {
  return implementation_->generate(request, observer);
}

Report Pipeline::decode(const std::string& latents, const Request& request, const Observer& observer) {
  return implementation_->decode(latents, request, observer);
}

Adapter Pipeline::add_adapter(const std::string& path, const AdapterOptions& options, const Observer& observer) {
  return implementation_->loras().add(path, options, observer);
}

void Pipeline::remove_adapter(const Adapter& adapter) {
  implementation_->loras().remove(adapter, implementation_->is_running());
}

void Pipeline::bind(std::vector<Binding> bindings) {
  implementation_->loras().bind(std::move(bindings), implementation_->is_running());
}

std::vector<Binding> Pipeline::bindings() const { return implementation_->loras().bound(); }

std::vector<std::string> Pipeline::bindable_weights() { return implementation_->loras().bindings().bindable_weights(); }

}  // namespace mutoscope
