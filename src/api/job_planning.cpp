#include <algorithm>

#include "api/pipeline_implementation.h"
#include "api/preflight.h"
#include "api/requests.h"
#include "api/running.h"
#include "engine/estimate.h"
#include "engine/plan_notes.h"
#include "engine/planner.h"
#include "engine/summary.h"
#include "formats/paths.h"
#include "model_files/component.h"
#include "output/composition.h"
#include "platform/machine.h"
#include "settings/checks.h"

namespace mutoscope {

Report Pipeline::Implementation::plan(const Request& typed, const Observer& observer) {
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
  if (!launch_.answers_user || !ranks_.leads()) return report;
  report.estimate = estimate_for(plan, observer);
  report.refusal = refusal_of(*job, plan);
  report.peak_bytes = peak_resident_bytes();
  return report;
}

std::optional<Report::Seconds> Pipeline::Implementation::estimate_for(const Plan& plan, const Observer& observer) try {
  if (!ops_.backend().computes()) return {};
  std::vector<std::string> files = model_.files();
  std::erase_if(files, [](const std::string& path) { return !is_file(path); });
  return estimate_seconds(plan, work_, ops_.backend(), files);
} catch (const RunError& failure) {
  notes_to(observer)(concat("the device could not be timed: ", failure.what()));
  return {};
}

// These are the checks of memory that `prepare` makes, on each rank.
std::optional<Message> Pipeline::Implementation::refusal_of(const Job& job, const Plan& plan) try {
  const auto replan = [&](const Ranks& rank, int64_t budget) {
    return plan_for(rank, &job, decoding_for(job, rank).get(), budget);
  };
  check_memory(plan, job.ways_to_shrink(), replan);
  for (const Plan& rank : plan.other_ranks) check_memory(rank, job.ways_to_shrink(), replan);
  media_.check_room();
  return {};
} catch (const InputError& refusal) {
  return message_of(refusal);
}

Pipeline::Implementation::Prepared Pipeline::Implementation::prepare(const Job& job, Decoding* decoding,
                                                                     const Observer& observer) {
  Plan plan = plan_for(ranks_, &job, decoding);
  if (!pinned_sides_.empty() && plan.peak_bytes > plan.available_bytes) {
    pinned_sides_.clear();
    plan = plan_for(ranks_, &job, decoding);
  }
  Report report = report_of(job, plan, decoding);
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

std::unique_ptr<Decoding> Pipeline::Implementation::decoding_for(const Job& job, const Ranks& rank) const {
  if (!job.settings().decode || !rank.leads()) return nullptr;
  auto decoding = decoding_with(job.footage(), *recipe_, job.placeholders(), *job.settings().fps);
  if (!job.chunk_starts().empty()) decoding->expect_windows();
  return decoding;
}

Plan Pipeline::Implementation::plan_for(const Ranks& rank, const Job* job, Decoding* decoding,
                                        std::optional<int64_t> budget) {
  const int64_t held = bindings_.bytes(budget ? std::optional(loras_.most_copied_under(budget)) : std::nullopt);
  if (!budget) budget = options_.max_memory;
  Planner planner(networks_, rank, context_.budget(budget, networks_.loaded_bytes(), held, model_.tokenizer_bytes()));
  planner.pin(pinned_sides_);
  const bool together = job != nullptr && decoding != nullptr && job->placeholders().is_chunked();
  // Input images can take more memory than a small model does.
  if (job != nullptr && media_.bytes() > 0) planner.add_host_work("images", media_.bytes());
  const auto plan_decoding = [&] {
    const VideoFormat video = decoding->format(1);
    planner.add_decoding(static_cast<double>(video.width * video.height) * static_cast<double>(video.frames),
                         [&] { decoding->plan(planner); });
  };
  if (together) {
    plan_decoding();
    planner.hold_last();
  }
  if (job != nullptr) job->plan(planner);
  if (decoding != nullptr && !together) plan_decoding();
  int64_t left_by_other_jobs = networks_.loaded_bytes();
  for (const Plan::Network& network : planner.plan().networks)
    left_by_other_jobs -= networks_.loaded_bytes(network.name);
  keeps_weights_ = options_.keep_loaded && left_by_other_jobs <= planner.spare_bytes();
  spare_bytes_ = keeps_weights_ ? planner.spare_bytes() - left_by_other_jobs : planner.spare_bytes_beside_transformer();
  tile_sides_ = planner.tile_sides();
  planned_parts_ = planner.networks().parts();
  if (rank.leads()) work_ = planner.work();
  return planner.plan();
}

Report Pipeline::Implementation::report_of(const Request& settings, const Plan& plan, const Decoding* decoding) const {
  const VideoFormat video =
      decoding != nullptr ? decoding->format(1) : VideoFormat{settings.width.value_or(0), settings.height.value_or(0)};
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

Report Pipeline::Implementation::report_of(const Job& job, const Plan& plan, const Decoding* decoding) const {
  Report report = report_of(job.settings(), plan, decoding);
  report.summary = summary_of(identity_, report, &job);
  return report;
}

OutputDescription Pipeline::Implementation::output_for(const Request& request, Latents latents,
                                                       const VideoFormat& video) const {
  OutputDescription output{ranks_.leads() ? request.output : "", std::move(latents), video};
  if (!request.overwrite && !output.path.empty()) output.path = output.names.emplace(output.path).first();
  return output;
}

void Pipeline::Implementation::check_memory(const Plan& plan, const Message& ways_to_shrink,
                                            const RankContext::Replanner& replan) const {
  context_.check_memory(plan, remedies_for(plan, ways_to_shrink, bindings_.bytes(), launch_.size_unit), replan);
}

void Pipeline::Implementation::check_feasible(const Plan& plan, const OutputDescription& output,
                                              std::vector<std::string> inputs, const Observer& observer) const {
  for (const std::string& part : planned_parts_) {
    model_.require_listed(part);
    if (!launch_.has_outlines) check_weights(model_.checkpoint(part), observer);
  }
  std::ranges::copy(model_.files(), std::back_inserter(inputs));
  std::ranges::copy(bindings_.files(), std::back_inserter(inputs));
  check_destination(output, plan, inputs, observer);
  pass_on_notes(observer);
}

}  // namespace mutoscope
