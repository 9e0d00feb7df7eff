#include "families/wan/identity.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "families/wan/defaults.h"
#include "families/wan/experts.h"
#include "model_files/expert_names.h"

namespace mutoscope::wan {
namespace {

// lightx2v and ComfyUI's templates use this shift.
constexpr double kDistilledShift = 5;

Identity identity_of(const Variant& variant) {
  if (variant.own_defaults()) return {"A toy model that only draws moving shapes (-m names a real one)"};
  if (variant.is_5b()) return {variant.is_i2v() ? "Wan 2.2 Fun Inpaint 5B" : "Wan 2.2 TI2V-5B"};
  if (variant.has_two_experts() && variant.is_vace()) return {"Wan 2.2 VACE-Fun-A14B"};
  if (variant.has_two_experts()) return {variant.is_i2v() ? "Wan 2.2 I2V-A14B" : "Wan 2.2 T2V-A14B"};
  const int64_t width = variant.transformer(Expert::low_noise).width();
  const std::map<int64_t, std::string> sizes{{Variant::kWidthOfSmallest, "-1.3B"}, {Variant::kWidthOf14B, "-14B"}};
  const char* task = variant.is_i2v() ? "I2V" : "T2V";
  if (variant.is_flf2v()) task = "FLF2V";
  if (variant.is_vace()) task = "VACE";
  Identity identity{concat("Wan 2.1 ", task, sizes.contains(width) ? sizes.at(width) : "")};
  if (const std::optional<Clue<int64_t>> height = trained_height_of(variant)) {
    identity.title += concat(" ", height->value, "P");
    identity.guess_from_name(height->is_guess, concat(height->value, "P"));
  }
  if (width == Variant::kWidthOf14B && !variant.is_i2v() && variant.model().is_replaced("transformer")) {
    const Label label = Label::of(variant.model().checkpoint("transformer"));
    if (mentions(label.stated, "wan21")) return identity;
    identity.guesses.push_back(concat("2.1 is a guess", mentions(label.name, "wan21")
                                                            ? " from a file's name"
                                                            : ", since an expert of 2.2 has the same tensors"));
  }
  return identity;
}

// A Source is the checkpoint or LoRA that makes one expert a distilled model.
struct Source {
  std::string name;
  Clue<Distillation> distillation;
  bool has_own_scheduler;
};

std::optional<Source> source_for(const Variant& variant, Expert expert, std::span<const LabelledLora> loras,
                                 const Request& request) {
  const ModelFolder& model = variant.model();
  const std::string part = variant.transformer_name(expert);
  const Label label = Label::of(model.checkpoint(part));
  // A folder with a baked-in distillation still has the scheduler of its base model.
  const bool has_own_scheduler = !model.is_replaced(part) && !label.took_in_a_distillation;
  if (const auto own = clue_in(label, distillation_named_in)) return Source{label.name, *own, has_own_scheduler};
  // A LoRA that is certainly a distillation takes precedence over those that only may be.
  const auto is_sure = [](const LabelledLora& lora) { return !lora.distillation->value.may_be_a_subject; };
  std::vector<LabelledLora> candidates;
  std::ranges::copy_if(loras, std::back_inserter(candidates),
                       [expert](const LabelledLora& lora) { return lora.distillation && lora.reaches(expert); });
  std::ranges::stable_sort(candidates, std::greater(),
                           [&](const LabelledLora& lora) { return std::pair(is_sure(lora), lora.highest_strength()); });
  if (candidates.empty() || !distils(candidates[0], request)) return std::nullopt;
  return Source{candidates[0].name, candidates[0].distillation.value(), false};
}

// People distil one expert and guide the other in many different ways, so that case has no defaults.
void check_half_distilled(const Source& source, Expert plain, const Request& request) {
  const bool is_idle = plain == Expert::high_noise ? request.high_noise_steps == 0 : request.steps == 0;
  const bool has_steps = request.steps || !request.sigmas.empty();
  if (has_steps && request.cfg_scale && (request.high_noise_cfg_scale || is_idle)) return;
  throw LoraMismatch(message(source.name, ": is a few-step distillation, but the ", name_of(plain),
                             " expert has none. Give its partner too, with ", lora_flag(plain),
                             " if it is a LoRA, or else give all of {steps}, {cfg_scale} and {high_noise_cfg_scale}"));
}

void take_few_steps(const Source& source, Request& request, const NoteSink& note) {
  const int64_t steps = source.distillation.value.steps;
  if (request.cfg_scale > 1 && request.steps > 2 * steps)
    note(message(source.name, " is a distillation for about ", steps, " steps at {cfg_scale} 1"));
  if (!request.cfg_scale) request.cfg_scale = 1;
  if (!request.sampling_method && !source.has_own_scheduler) request.sampling_method = "euler";
  if (!request.sigmas.empty()) return;
  if (!request.steps) request.steps = steps - std::clamp<int64_t>(request.high_noise_steps.value_or(0), 0, steps);
  if (!request.flow_shift && !source.has_own_scheduler) request.flow_shift = kDistilledShift;
}

}  // namespace

Identity identify(const Variant& variant, std::span<const LabelledLora> loras, Request& request, const NoteSink& note) {
  check_experts(variant);
  Identity identity = identity_of(variant);
  if (request.causal || variant.own_defaults()["causal"]) return identity;

  const std::optional<Source> low = source_for(variant, Expert::low_noise, loras, request);
  const std::optional<Source> high =
      variant.has_two_experts() ? source_for(variant, Expert::high_noise, loras, request) : low;
  if (low && high) {
    const Request asked = request;
    take_few_steps(*high, request, note);
    const bool took_any = !asked.cfg_scale || asked.steps != request.steps || asked.flow_shift != request.flow_shift ||
                          asked.sampling_method != request.sampling_method;
    identity.guess_from_name(took_any && (low->distillation.is_guess || high->distillation.is_guess),
                             "few-step sampling");
  } else if (low) {
    check_half_distilled(*low, Expert::high_noise, request);
  } else if (high) {
    check_half_distilled(*high, Expert::low_noise, request);
  }
  return identity;
}

}  // namespace mutoscope::wan
