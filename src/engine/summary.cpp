#include "engine/summary.h"

#include <algorithm>
#include <iomanip>

#include "core/text.h"

namespace mutoscope {
namespace {

std::string steps_of(const Request& settings, std::optional<int64_t> high_noise_steps) {
  const int64_t whole = settings.steps.value_or(0) + settings.high_noise_steps.value_or(0);
  const auto first = static_cast<int64_t>(static_cast<double>(whole) * settings.strength.value_or(1));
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

std::string summary_of(const Identity& identity, const Report& report, const Job* job) {
  const Request& settings = report.settings;
  std::string line = identity.title;
  if (job != nullptr) line += concat(", ", steps_of(settings, job->high_noise_steps()), guidance_of(settings));
  if (settings.strength) line += concat(", strength ", *settings.strength);
  if (job != nullptr && !job->placeholders().is_chunked() && job->chunk_starts().size() > 1)
    line += concat(", in ", job->chunk_starts().size(), " windows");
  if (settings.flow_shift) line += concat(", shift ", std::setprecision(3), *settings.flow_shift);
  if (settings.sampling_method) line += ", " + *settings.sampling_method;
  if (settings.scheduler) line += " " + *settings.scheduler;
  if (settings.attention == "sparse") line += ", sparse attention";
  line += concat(", ", report.width, "x", report.height, "x",
                 report.frames > 0 ? report.frames : settings.frames.value_or(0));
  for (const std::string& guess : identity.guesses) line += "; " + guess;
  return line;
}

}  // namespace mutoscope
