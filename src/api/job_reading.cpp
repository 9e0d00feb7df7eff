#include <algorithm>
#include <stdexcept>

#include "api/job_transformer.h"
#include "api/pipeline_implementation.h"
#include "api/requests.h"
#include "api/split_choice.h"
#include "engine/encoding.h"
#include "engine/images.h"
#include "engine/planner.h"
#include "engine/resolving.h"
#include "engine/sparse_attention.h"
#include "formats/paths.h"
#include "model_files/downloads.h"
#include "output/saved_video.h"
#include "platform/machine.h"
#include "settings/checks.h"

namespace mutoscope {

Request Pipeline::Implementation::take_in(const Request& typed, const Observer& observer) {
  if (launch_.lacks_prompt && !has_prompt_embeddings(typed))
    throw InputError("a prompt is needed, as in -p \"a red circle moving left\"");
  Request request = accepted(typed, options_, model_);
  request.upsampler = downloaded(request.upsampler, "upsampler", observer, options_.models_dir);
  request.rewriter = downloaded(request.rewriter, "rewriter", observer, options_.models_dir);
  bindings_.use_transformer(transformer_for_job(model_, request, launch_, observer));
  loras_.use_for_job(request.loras, observer);
  return request;
}

SavedLatents Pipeline::Implementation::read_saved(const std::string& path, const LatentSpace& space,
                                                  const Request& request) const {
  return read_latents(path, *recipe_, options_.vae.empty() ? space : LatentSpace{space.family},
                      output_of(request, networks_));
}

std::optional<SavedVideo> Pipeline::Implementation::latents_to_extend(const Request& request,
                                                                      const Observer& observer) const {
  if (request.extend.empty() || is_folder(request.extend) || !is_safetensors(File::open(request.extend))) return {};
  const LatentSpace space =
      launch_.has_outlines ? LatentSpace{std::string(model_.family().name)} : LatentSpace::of(model_, observer.stop);
  return video_saved_in(request.extend, read_saved(request.extend, space, request), output_of(request, networks_));
}

void Pipeline::Implementation::start_reading_media(bool only_to_plan, const Observer& observer) {
  const int64_t host_bytes = ops_.backend().place() == Place::host
                                 ? options_.max_memory.value_or(context_.free_bytes() + networks_.loaded_bytes())
                                 : available_memory();
  media_ = {launch_.image_bytes.value_or(host_bytes - kProgramBytes), only_to_plan, observer.stop, launch_.size_unit};
}

JobContext Pipeline::Implementation::context_for(const Request& request, bool only_to_plan,
                                                 std::span<const LabelledLora> loras, const Observer& observer) {
  return {model_, only_to_plan, media_, notes_to(observer), loras, latents_to_extend(request, observer)};
}

std::unique_ptr<Job> Pipeline::Implementation::read_job(Request request, bool only_to_plan, const Observer& observer) {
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

void Pipeline::Implementation::settle_split(const Job& job, bool chooses) {
  // Only a decoding that runs beside the transformer bears on the choice.
  const auto plan_one = [&](const Ranks& rank) {
    return plan_for(rank, &job, job.placeholders().is_chunked() ? decoding_for(job, rank).get() : nullptr);
  };
  const int64_t heads = recipe_->transformer(networks_, Expert::low_noise).weights.most_heads();
  if (chooses) context_.plan_for(cheapest_split(job, context_.count(), heads, launch_.may_form_teams, plan_one));
  for (const Expert expert : recipe_->experts())
    context_.check_split(recipe_->transformer(networks_, expert), job.passes(), job.splits_sequence());
}

void Pipeline::Implementation::check_job(const Request& request, const Observer& observer) {
  const std::unique_ptr<Job> job = read_job(request, false, observer);
  note_assumed_length(*job, observer);
  prepare(*job, decoding_for(*job, ranks_).get(), observer);
}

void Pipeline::Implementation::note_assumed_length(const Job& job, const Observer& observer) {
  if (!job.assumes_length()) return;
  notes_to(observer)(message("the model will predict the length from the prompt, so this assumes ",
                             *job.settings().frames, " frames. Give {frames} to fix the length"));
}

std::unique_ptr<Job> Pipeline::Implementation::with_predicted_length(std::unique_ptr<Job> first, Request request,
                                                                     RunState& state, const Observer& observer) {
  prepare(*first, decoding_for(*first, ranks_).get(), observer);  // A mistake should not wait for the text encoder.
  state.begin();
  encode_prompts(*first, observer);
  request.frames = state.header().predicted_frames = first->predict_frames(networks_, notes_to(observer));
  std::unique_ptr<Job> job = read_job(std::move(request), false, observer);
  job->take_prompts_from(*first);
  return job;
}

Rewritten Pipeline::Implementation::run_rewriter(const Request& request, const RewriteMode& mode,
                                                 const Observer& observer) const {
  const auto context = rewriter_context_ ? rewriter_context_ : context_for_rewriter(options_, launch_);
  return rewrite_prompt(options_, *context, request, mode, observer);
}

Plan Pipeline::Implementation::plan_rewriter(const Request& request, const Observer& observer) const {
  return run_rewriter(request, {.only_to_plan = true}, {.stop = observer.stop}).report.plan;
}

Request Pipeline::Implementation::rewritten(Request request, RunState& state, const Observer& observer) {
  std::optional<std::string>& text = state.header().rewritten_prompt;
  if (!text) {
    check_job(request, {.stop = observer.stop});  // A mistake should not wait for the rewriter's long work.
    // The weights of earlier jobs stay only if the rewriter fits beside them.
    if (options_.keep_loaded) {
      const Plan needs = plan_rewriter(request, observer);
      if (needs.peak_bytes + (options_.max_memory ? networks_.loaded_bytes() : 0) > needs.available_bytes)
        networks_.release();
    }
    state.begin();
    text = run_rewriter(request, {}, observer).text;
  }
  request.prompt = *text;
  if (observer.on_prompt) {
    observer.on_prompt(request.prompt);
  } else {
    notes_to(observer)("the prompt is rewritten as: " + request.prompt);
  }
  return without_rewriter(request);
}

}  // namespace mutoscope
