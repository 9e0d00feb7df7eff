#include "engine/identity.h"

#include <algorithm>
#include <iomanip>

#include "core/text.h"
#include "families/ltx2/identity.h"
#include "families/wan/experts.h"
#include "families/wan/identity.h"
#include "families/wan/jobs.h"

namespace mutoscope {
namespace {

std::string steps_of(const Request& settings, std::optional<int64_t> high_noise_steps) {
  const int64_t first = settings.steps.value_or(0) + settings.high_noise_steps.value_or(0);
  const int64_t second = std::ranges::count_if(settings.stage_two_sigmas, [](double sigma) { return sigma > 0; });
  const std::string total = concat(first + second, first + second == 1 ? " step" : " steps");
  if (high_noise_steps)
    return concat(total, " (", *high_noise_steps, " high-noise, ", first - *high_noise_steps, " low-noise)");
  if (second > 0) return concat(total, " (", first, " at half size, ", second, " at full size)");
  return settings.chunk_frames ? total + " a chunk" : total;
}

std::string guidance_of(const Request& settings) {
  if (!settings.cfg_scale) return "";
  const double scale = *settings.cfg_scale;
  const double high = settings.high_noise_cfg_scale.value_or(scale);
  std::string text = concat(", cfg ", high != scale ? concat(high, " then ") : "", scale);
  if (settings.audio_cfg_scale.value_or(scale) != scale) text += concat(", audio cfg ", *settings.audio_cfg_scale);
  if (settings.stg_scale > 0) text += concat(", stg ", *settings.stg_scale);
  if (settings.modality_scale > 1) text += concat(", modality ", *settings.modality_scale);
  return text;
}

}  // namespace

void Identity::guess_from_name(bool is_guess, std::string_view fact) {
  const std::string guess = concat(fact, " is a guess from a file's name");
  if (is_guess && std::ranges::count(guesses, guess) == 0) guesses.push_back(guess);
}

Identity identify_job(const ModelFolder& model, std::span<const LabelledLora> loras, Request& request,
                      const NoteSink& note) {
  if (model.is_magi()) return {"MAGI-1"};
  return model.is_ltx() ? ltx2::identify(model, loras, request, note)
                        : wan::identify(wan::Variant(model), loras, request, note);
}

void check_loras(const ModelFolder& model, std::span<const LabelledLora> loras, const Request& settings,
                 Identity& identity, const NoteSink& note) {
  if (model.is_magi()) return;
  model.is_ltx() ? ltx2::check_second_stage(model, loras, settings, identity)
                 : wan::check_expert_loras(wan::Variant(model), loras, identity, note);
}

Identity identify_decoding(const ModelFolder& model) {
  if (model.is_magi()) return {"MAGI-1's VAE"};
  if (model.is_ltx()) return {"LTX-2.3's VAE"};
  return {wan::Variant(model).own_defaults() && !model.is_replaced("vae") ? "The toy model's VAE" : "Wan's VAE"};
}

std::string summary_of(const Identity& identity, const Report& report, const Job* job) {
  const Request& settings = report.settings;
  std::string line = identity.title;
  if (job != nullptr) line += concat(", ", steps_of(settings, wan::high_noise_steps_of(*job)), guidance_of(settings));
  if (settings.flow_shift) line += concat(", shift ", std::setprecision(3), *settings.flow_shift);
  if (settings.sampling_method) line += ", " + *settings.sampling_method;
  line += concat(", ", report.width, "x", report.height, "x",
                 report.frames > 0 ? report.frames : settings.frames.value_or(0));
  for (const std::string& guess : identity.guesses) line += "; " + guess;
  return line;
}

bool distils(const LabelledLora& lora, const Request& request) {
  if (!lora.distillation || lora.highest_strength() <= 0) return false;
  if (lora.distils_in_full()) return true;
  const bool is_weak = lora.highest_strength() < kFullStrength;
  if ((request.steps || !request.sigmas.empty()) && request.cfg_scale) return false;
  throw LoraMismatch(concat(
      lora.name,
      is_weak ? ": is a few-step distillation at a low strength" : ": may be a few-step distillation, by its name",
      ", so the right settings are unknown. Give both --steps and --cfg-scale, such as 4 and 1 ",
      "for a distillation in full"));
}

}  // namespace mutoscope
