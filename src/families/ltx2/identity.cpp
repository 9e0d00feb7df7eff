#include "families/ltx2/identity.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "families/ltx2/defaults.h"
#include "families/ltx2/versions.h"
#include "sampling/schedule.h"

namespace mutoscope::ltx2 {
namespace {

// Only the dev model's scheduler has a shift that depends on the video's size.
bool is_dev(const ModelFolder& model) { return SchedulerConfig::read(model.scheduler()).growth.has_value(); }

// No LoRA for LTX that is named "lightning" or "turbo" is a distillation.
bool is_distilled(const LabelledLora& lora) { return lora.distillation && !lora.distillation->value.may_be_a_subject; }

bool has_the_lora_baked_in(const ModelFolder& model) {
  return Label::of(model.checkpoint("transformer")).took_in_a_distillation;
}

// Upstream's distilled LTX-2.5 takes ancestral steps, except from a reference video. Fresh noise would defeat the
// cache.
void choose_distilled_sampler(const ModelFolder& model, Request& request) {
  if (is_2_5(model) && !request.sampling_method && request.ref_videos.empty() && request.cache_mode != "flowcache")
    request.sampling_method = "euler_a";
}

void take_few_steps(const ModelFolder& model, bool is_guess, Request& request, Identity& identity) {
  choose_distilled_sampler(model, request);
  const bool takes_levels = request.sigmas.empty() && !request.flow_shift && !request.scheduler &&
                            request.steps.value_or(kDistilledSteps) == kDistilledSteps;
  identity.title += " with the distilled LoRA";
  identity.guess_from_name(is_guess && (takes_levels || !request.cfg_scale), "few-step sampling");
  if (takes_levels) request.sigmas.assign(kDistilledSigmas.begin(), kDistilledSigmas.end());
  if (!request.cfg_scale) request.cfg_scale = 1;
}

}  // namespace

Identity identify(const ModelFolder& model, std::span<const LabelledLora> loras, Request& request,
                  const NoteSink& note) {
  refuse_later_ltx(model.checkpoint("transformer"));
  Identity identity{concat(release_name(is_2_5(model)), is_dev(model) ? " dev" : " distilled")};
  if (!is_dev(model)) choose_distilled_sampler(model, request);
  if (!model.scheduler_guess().empty()) identity.guesses.push_back(model.scheduler_guess());
  const bool is_baked = is_dev(model) && has_the_lora_baked_in(model);
  if (is_baked) take_few_steps(model, false, request, identity);
  // A LoRA fits both releases, and many work on both, so this is only a note.
  for (const LabelledLora& lora : loras) {
    if (is_named_2_5(std::filesystem::path(lora.name).filename().string()) == !is_2_5(model))
      note(concat(lora.name, " is named for ", release_name(!is_2_5(model)), ", but this model is ",
                  release_name(is_2_5(model))));
  }
  for (const LabelledLora& lora : loras) {
    if (!is_distilled(lora) || lora.highest_strength() <= 0) continue;
    if (!is_dev(model) || is_baked) {
      note(concat(lora.name, " is named as a distillation, but this model is distilled already"));
    } else if (lora.binding.stages != Stages::second && distils(lora, request)) {
      take_few_steps(model, lora.distillation->is_guess, request, identity);
      break;
    }
  }
  return identity;
}

void check_second_stage(const ModelFolder& model, std::span<const LabelledLora> loras, const Request& settings,
                        Identity& identity) {
  if (settings.upsampler.empty() || !is_dev(model) || has_the_lora_baked_in(model)) return;
  const auto distils_it = [](const LabelledLora& lora) {
    return is_distilled(lora) && lora.binding.stages != Stages::first && lora.highest_strength() > 0;
  };
  if (std::ranges::any_of(loras, distils_it)) return;
  const auto is_for_it = [](const LabelledLora& lora) { return lora.binding.stages == Stages::second; };
  if (std::ranges::any_of(loras, is_for_it)) {
    identity.guesses.emplace_back("that the second stage's LoRA distils the model is a guess");
    return;
  }
  throw LoraMismatch(message(
      "with {upsampler} the second stage takes a few unguided steps, which the dev model can't do alone. Give the "
      "distilled LoRA with {stage_two_loras}, or use the distilled model"));
}

}  // namespace mutoscope::ltx2
