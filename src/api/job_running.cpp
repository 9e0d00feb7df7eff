#include <algorithm>
#include <boost/scope/scope_exit.hpp>

#include "api/job_facts.h"
#include "api/pipeline_implementation.h"
#include "api/places.h"
#include "api/requests.h"
#include "api/running.h"
#include "engine/plan_notes.h"
#include "engine/time_left.h"
#include "output/chunk_run.h"
#include "output/preview.h"
#include "output/state_saver.h"
#include "platform/machine.h"

namespace mutoscope {

ProgressSink progress_to(const Observer& observer, const char* stage, int64_t total) {
  return [&observer, stage, total](double done) {
    if (observer.on_progress) observer.on_progress({stage, done, total});
  };
}

Report Pipeline::Implementation::generate(const Request& typed, const Observer& observer) {
  const Running running(running_, ops_, observer.stop);
  // The file is opened here before the job opens it, so `inputs` will show any change that the job could see.
  const File inputs = typed.inputs.empty() ? File() : File::open(typed.inputs);
  const Request request = take_in(typed, observer);
  StateHeader own;
  if (ranks_.leads() && !request.output.empty())
    own = describe_job(options_, request, bindings_, loras_.bound().size(), model_, observer.stop);
  own.machine = machine_of(context_);
  RunState state(request, std::move(own), ranks_, notes_to(observer), observer.stop);
  pinned_sides_ = state.header().tiles;
  // However the job ends, the next one's plan must be its own, and must find the host's memory free.
  const boost::scope::scope_exit unpin([this] {
    pinned_sides_.clear();
    networks_.unpin();
  });
  try {
    return read_and_run(request, inputs, state, observer);
  } catch (const Cancelled&) {
    // Rank 0 may have been killed.
    if (!ranks_.leads() && !request.output.empty()) Staging::remove_abandoned(request.output);
    state.rethrow();
  } catch (...) {
    state.rethrow();
  }
}

Report Pipeline::Implementation::read_and_run(Request request, const File& inputs, RunState& state,
                                              const Observer& observer) {
  if (is_to_be_rewritten(request)) request = rewritten(request, state, observer);
  if (state.header().predicted_frames) request.frames = state.header().predicted_frames;
  // A job whose length is predicted is read and checked twice.
  const Observer reader = with_each_note_once(observer);
  std::unique_ptr<Job> job = read_job(request, false, reader);
  if (!context_.is_alone()) {
    context_.check_same_job(record_of(options_, report_of(job->settings(), {}, nullptr), bindings_.current(), {}),
                            recipe_->transformer(networks_, Expert::low_noise));
  }
  const Stopwatch prediction_time;
  const bool predicts = job->assumes_length();
  if (predicts) job = with_predicted_length(std::move(job), request, state, reader);
  const double text_seconds = prediction_time.seconds();
  Report report = run(*job, inputs, state, predicts ? reader : observer);
  report.seconds.text += text_seconds;
  wait_for_all(ranks_.everyone());
  return report;
}

Report Pipeline::Implementation::run(Job& job, const File& inputs, RunState& state, const Observer& given) {
  const std::unique_ptr<Decoding> decoding = decoding_for(job, ranks_);
  Prepared prepared = prepare(job, decoding.get(), given);
  auto& [report, output] = prepared;
  const Observer observer = with_time_left(given, work_, output.latents.is_chunked(), ops_.backend());
  const std::string loras = text_of(bindings_.current());
  state.settle(facts_of(job.settings(), model_), tile_sides_, job.steps());
  announce(report, observer);
  if (options_.max_memory) notes_to(observer)(needs_of(report.plan, launch_.size_unit));
  if (!output.path.empty()) output.space = LatentSpace::of(model_, observer.stop);
  const bool has_record = !output.path.empty() && !job.settings().no_record;
  if (has_record) output.record = record_of(options_, report, bindings_.current(), stamp());
  if (has_record && !launch_.stays_beside_output)
    remember_places(options_, report.settings, bindings_.current(), stamp());
  if (!output.path.empty() && !output.names && state.would_replace_later_output(output.record, observer.stop)) {
    const std::string taken = std::exchange(output.path, output.names.emplace(output.path).first());
    notes_to(observer)(
        concat(taken, " was written after the run began, so it stays. This video goes to ", output.path));
  }
  StateSaver saver(state, output, report, ops_, ranks_);
  const auto final_record = [&] {
    report.attention = saver.attention();
    return has_record && report.attention ? with_attention(output.record, *report.attention) : output.record;
  };
  const Rescue rescue = rescue_for(output);
  rescue.note_unfinished_runs(notes_to(observer), job.settings().extend);

  const Stopwatch text_time;
  if (!saver.is_sampled()) encode_prompts(job, observer);
  report.seconds.text = text_time.seconds();

  const Stopwatch denoise_time;
  const bool chunked = output.latents.is_chunked();
  // A whole clip has read all of its inputs by its first step. Chunks go on reading their noise.
  const auto progress = [&, show = progress_to(observer, "denoise", job.steps()),
                         first = static_cast<double>(state.header().step)](double done) {
    if (chunked || done == first) inputs.check_unchanged();
    show(done);
  };
  Hooks hooks = hooks_for(observer, progress, report, !chunked);
  // An observer that binds other LoRAs makes this a job that no request describes, so it can't be resumed.
  hooks.bind = [&, bind = hooks.bind](const StepPosition& position) {
    if (state.is_on() && text_of(bindings_.current()) != loras) state.end();
    return bind(position);
  };
  if (chunked) {
    if (!keeps_weights_) networks_.release();
    const ChunkResult result = run_chunks(job, decoding.get(), networks_, hooks, output, observer, rescue, saver,
                                          context_.world(), final_record);
    report.seconds.decode = result.seconds;
    if (ranks_.leads()) report.settings.output = result.path;
  } else {
    if (observer.on_preview && decoding)
      hooks.preview = Previewer(*recipe_, networks_, job, report, spare_bytes_, launch_.preview_interval, observer);
    output.latents =
        rescue.guard_sampling([&] { return saver.sample(job, networks_, hooks); }, job.settings(), saver.journal());
    output.record = final_record();
    saver.save_sampled();
  }
  report.seconds.denoise = denoise_time.seconds() - report.seconds.load - report.seconds.decode;
  if (!chunked && ranks_.leads())
    rescue.guard_output([&] { write_output(decoding.get(), output, observer, report); }, saver.journal());
  saver.finish();
  Report finished = finish(std::move(report), observer);
  if (saver.cost().calls > 0) finished.operations.push_back(saver.cost());
  return finished;
}

void Pipeline::Implementation::encode_prompts(Job& job, const Observer& observer) {
  if (!keeps_weights_) networks_.release();
  if (bindings_.apply_to_text(notes_to(observer))) networks_.prompt_cache().clear();
  if (launch_.reuses_prompts) networks_.prompt_cache().allow(keeps_weights_ ? spare_bytes_ : 0);
  job.encode_prompts(networks_, progress_to(observer, "text"));
}

void Pipeline::Implementation::announce(const Report& report, const Observer& observer) {
  if (observer.on_plan) observer.on_plan(report);
  if (observer.on_summary) observer.on_summary(report.summary);
}

ModelStamp Pipeline::Implementation::stamp() const {
  return {std::string(model_.family().name), model_.fingerprints()};
}

Rescue Pipeline::Implementation::rescue_for(const OutputDescription& output) const {
  return {output, options_, launch_.stays_beside_output};
}

Hooks Pipeline::Implementation::hooks_for(const Observer& observer, const ProgressSink& progress, Report& report,
                                          bool alone) {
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

void Pipeline::Implementation::load(AnyNetwork& network, const Observer& observer, Report& report) {
  const Stopwatch stopwatch;
  const Plan::Network& planned = *std::ranges::find(report.plan.networks, network.name, &Plan::Network::name);
  note_squeezing(planned, launch_.size_unit, notes_to(observer));
  network.weights.stream_bytes(planned.streamed_bytes, planned.pinned_bytes);
  network.weights.load(progress_to(observer, "load"));
  ops_.backend().finish();
  report.seconds.load += stopwatch.seconds();
}

void Pipeline::Implementation::pass_on_notes(const Observer& observer) const {
  std::ranges::for_each(ops_.backend().take_notes(), notes_to(observer));
}

Report Pipeline::Implementation::finish(Report report, const Observer& observer) {
  pass_on_notes(observer);
  report.operations = operations_of(ops_);
  report.peak_bytes = peak_resident_bytes();
  if (!keeps_weights_) networks_.release();
  // A batch's next take must find as much memory free as it would alone.
  if (keeps_weights_ && launch_.use == Launch::Use::one_job) ops_.backend().trim();
  return report;
}

}  // namespace mutoscope
