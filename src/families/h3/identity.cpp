#include "families/h3/identity.h"

#include "families/h3/settings.h"

namespace mutoscope::h3 {
namespace {

// The result is true for Ref2VA and false for FL2VA. Their tensors have the same names and shapes.
std::optional<bool> takes_references_by(std::string_view text) {
  const bool says_yes = mentions(text, "ref2v") || mentions(text, "transformerref");
  return says_yes == mentions(text, "fl2v") ? std::nullopt : std::optional(says_yes);
}

void refuse_the_other_task(const Checkpoint& transformer, bool has_references) {
  const std::optional<Clue<bool>> clue = clue_in(Label::of(transformer), takes_references_by);
  if (!clue || clue->value == has_references) return;
  throw InputError(message(
      transformer.name, clue->is_guess ? ": is named as " : ": is ",
      clue->value
          ? message("the Ref2VA transformer, which needs {ref_images} or {ref_videos}. Without references, use FL2VA")
          : message("the FL2VA transformer, which takes no references. For those, use Ref2VA"),
      clue->is_guess ? ". If the name misleads, rename the file" : ""));
}

// The turbo LoRAs for 768p were distilled at a shift of 6.
void take_few_steps(const Clue<Distillation>& distillation, std::string_view name, Request& request,
                    Identity& identity) {
  const bool takes_steps = !request.steps && request.sigmas.empty();
  const bool takes_shift = !request.flow_shift && mentions(name, "768p");
  identity.guess_from_name(distillation.is_guess && takes_steps, "few-step sampling");
  identity.guess_from_name(takes_shift, "the shift");
  if (takes_steps) request.steps = distillation.value.steps;
  if (takes_shift) request.flow_shift = 6;
}

// FastH3 is distilled with video sparse attention (VSA). Its 4-step previews were trained on a tenth of the blocks, and
// its 8-step versions on a fifth. Of those, V2 and Trim have a shift of 10, which a single file doesn't state.
void take_fast_settings(const Label& label, bool is_single_file, Request& request, Identity& identity) {
  if (request.attention_error || request.attention_blocks == "regrouped") {
    throw InputError(
        message("FastH3 was trained on a fixed share of its own blocks, so it takes neither "
                "{attention_error} nor regrouped {attention_blocks}. Use {attention_density}"));
  }
  const auto named = clue_in(label, distillation_named_in);
  const int64_t usual_steps = mentions(label.name, "preview") ? 4 : 8;
  const int64_t steps = named ? named->value.steps : usual_steps;
  const bool takes_steps = !request.steps && request.sigmas.empty();
  const bool takes_density = !request.attention_density && request.attention != "dense";
  const bool takes_shift =
      !request.flow_shift && is_single_file && (mentions(label.name, "8stepv2") || mentions(label.name, "trim"));
  identity.guess_from_name(takes_steps && (!named || named->is_guess), "few-step sampling");
  identity.guess_from_name(takes_shift, "the shift");
  if (takes_steps) request.steps = steps;
  if (takes_density) request.attention_density = steps > 4 ? 0.2 : 0.1;
  if (takes_shift) request.flow_shift = 10;
}

}  // namespace

Identity identify(const ModelFolder& model, std::span<const LabelledLora> loras, Request& request) {
  check_references(request);
  const Checkpoint transformer = model.checkpoint(transformer_part(model, request));
  if (model.is_replaced("transformer")) refuse_the_other_task(transformer, has_references(request));
  const bool is_fast = transformer.tensors.contains("transformer_blocks.0.attn.to_gate_compress.weight");
  Identity identity{concat(is_fast ? "FastH3 " : "MiniMax-H3 ", has_references(request) ? "Ref2VA" : "FL2VA",
                           transformer.tensors.contains("adaln_t_table") ? ", pruned" : "")};

  request.cfg_scale = request.cfg_scale.value_or(1);
  const Label label = Label::of(transformer);
  if (is_fast) {
    take_fast_settings(label, model.is_replaced("transformer"), request, identity);
    return identity;
  }
  for (const LabelledLora& lora : loras) {
    if (!distils(lora, request)) continue;
    take_few_steps(lora.distillation.value(), lora.name, request, identity);
    return identity;
  }
  if (const auto baked = clue_in(label, distillation_named_in); baked && !baked->value.may_be_a_subject)
    take_few_steps(*baked, label.name, request, identity);
  return identity;
}

}  // namespace mutoscope::h3
