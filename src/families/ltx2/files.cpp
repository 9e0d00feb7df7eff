#include "families/ltx2/files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include "core/text.h"
#include "families/ltx2/diffusion_format.h"
#include "families/ltx2/formats.h"
#include "families/ltx2/versions.h"

namespace mutoscope::ltx2 {
namespace {

using parts::Component;

parts::Config published_scheduler(bool distilled) {
  parts::Config config{{"_class_name", "FlowMatchEulerDiscreteScheduler"}};
  if (distilled) return config;
  config.update({{"use_dynamic_shifting", true},
                 {"base_image_seq_len", 1024},
                 {"max_image_seq_len", 4096},
                 {"base_shift", 0.95},
                 {"max_shift", 2.05},
                 {"shift_terminal", 0.1}});
  return config;
}

void choose_scheduler(const Checkpoint& transformer, Assembly& assembly) {
  ModelParts& own = assembly.own;
  const std::optional<Clue<bool>> clue = is_distilled_ltx(transformer);
  // Only the dev model's scheduler has a shift that depends on the video's size.
  const bool was_distilled = !own.is_loose && !assembly.model.scheduler()["use_dynamic_shifting"].boolean_or(false);
  const bool distilled = clue ? clue->value : was_distilled;
  if (own.is_loose || distilled != was_distilled)
    own.scheduler = json_of(published_scheduler(distilled), transformer.name);
  if (clue && !clue->is_guess) return;
  own.scheduler_guess = concat(distilled ? "distilled" : "dev", " is a guess",
                               clue ? " from a file's name" : ", since the file's name has neither dev nor distilled");
}

// The VAEs and the upsamplers are not checked, since the two releases have the same latents.
void check_releases(const Assembly& assembly) {
  const ModelFolder& model = assembly.model;
  if (!model.has("transformer")) return;
  const Component* transformer = assembly.given.find("transformer");
  for (const std::string name : {"connectors", "projection"}) {
    std::optional<Checkpoint> half;
    if (const Component* given = assembly.given.find(name)) {
      half = given->weights;
    } else if (transformer != nullptr) {
      half = model.checkpoint_if_readable("connectors");
    }
    if (!half || (transformer != nullptr && half->name == transformer->weights.name)) continue;
    const std::optional<Clue<bool>> clue = are_connectors_of_2_5(*half);
    if (!clue || clue->value == is_2_5(model)) continue;
    refuse_other_release(concat(half->name, clue->is_guess ? ": by its name," : ":", " holds the text ", name), model,
                         "Give the transformer's own with --embeddings-connectors");
  }
  if (const Component* head = assembly.given.find("duration_head"); head != nullptr && !is_2_5(model))
    refuse_other_release(head->weights.name + ": is the duration head", model, "Leave out --duration-head");
}

// diffusers has one network where upstream has two, the connectors and the projection, which may be in different files.
void install_connectors(Assembly& assembly) {
  std::vector<Component> halves;
  for (const char* name : {"connectors", "projection"}) {
    if (const Component* half = assembly.given.find(name)) halves.push_back(*half);
  }
  if (const auto contents = halves.size() == 1 ? assembly.own_contents("connectors") : std::nullopt) {
    for (const Component& own : contents->components) {
      if (own.format != halves[0].format) halves.push_back(own);
    }
  }
  if (halves.size() != 2) return;
  Component& whole = halves[0];
  whole.format = &connectors_format();
  whole.weights.tensors.merge(halves[1].weights.tensors);
  whole.weights.files.merge(halves[1].weights.files);
  std::ranges::copy(halves[1].weights.sources, std::back_inserter(whole.weights.sources));
  whole.weights.is_plain &= halves[1].weights.is_plain;
  // The projection's shape tells only the product of Gemma's width and depth.
  if (const Component* gemma = assembly.given.find("text_encoder"); gemma != nullptr && !whole.beside) {
    whole.beside = parts::ConfigSource{whole.weights.name,
                                       {{"caption_channels", parts::length_of(gemma->weights, "norm.weight", 0)}},
                                       parts::ConfigSource::Trust::if_it_fits};
  }
  assembly.install("connectors", whole);
}

}  // namespace

void complete(Assembly& assembly) {
  if (const Component* transformer = assembly.given.find("transformer"))
    choose_scheduler(transformer->weights, assembly);
  check_releases(assembly);
  install_connectors(assembly);
  lend_encoder(assembly);
  if (const Component* head = assembly.given.find("duration_head")) assembly.install("duration_head", *head);
}

}  // namespace mutoscope::ltx2
