#include "pipelines/stages.h"

#include <algorithm>

#include "core/noise.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "sampling/solver.h"

namespace mutoscope {

bool needs_text_encoder(const Job& job) {
  return std::ranges::any_of(job.prompts, [](const Prompt& prompt) { return !prompt.embeddings; });
}

void encode_prompts(Networks& networks, Job& job, const ProgressSink& progress) {
  if (!needs_text_encoder(job)) return;
  progress(0);
  std::vector<TokenIds> texts;
  for (const Prompt& prompt : job.prompts) {
    if (!prompt.embeddings) texts.push_back(prompt.ids);
  }
  const std::vector<Tensor> embeddings = networks.text_encoder().model.encode(texts, progress);
  for (auto next = embeddings.begin(); Prompt& prompt : job.prompts) {
    if (!prompt.embeddings) prompt.embeddings = *next++;
  }
}

Denoiser::Denoiser(const wan::Transformer& transformer, const Job& job, Expert expert)
    : transformer_(transformer),
      guidance_(static_cast<float>(job.settings.guidance_of(expert))),
      positions_(transformer.prepare_positions(job.settings.latents)) {
  for (const Prompt& prompt : std::span(job.prompts).first(job.settings.is_guided(expert) ? 2 : 1)) {
    texts_.push_back(transformer.prepare_text(prompt.embeddings, prompt.padding));
  }
}

Tensor Denoiser::velocity(const Tensor& latents, float timestep, const ProgressSink& progress) const {
  const wan::Transformer::Step step = transformer_.prepare_step(latents, timestep);
  std::vector<Tensor> passes;
  passes.reserve(texts_.size());
  for (const wan::Transformer::Text& text : texts_) {
    passes.push_back(transformer_.forward(step, text, positions_, [&](double done) {
      progress((static_cast<double>(passes.size()) + done) / static_cast<double>(texts_.size()));
    }));
  }
  Tensor conditional = transformer_.unpatchify(passes[0], latents.shape());
  if (passes.size() == 1) return conditional;
  const Tensor unconditional = transformer_.unpatchify(passes[1], latents.shape());
  if (!conditional.is_placeholder()) guide(conditional.floats(), unconditional.floats(), guidance_);
  return conditional;
}

Tensor denoise(Networks& networks, const Job& job, const DenoiseHooks& hooks) {
  const Settings& settings = job.settings;
  Tensor latents = job.noise ? convert(job.noise, DType::f32) : Noise(settings.request.seed).normal(settings.latents);
  Solver solver(settings.scheduler, settings.schedule);
  int64_t step = 0;
  for (const Expert expert : {Expert::high_noise, Expert::low_noise}) {
    std::optional<Denoiser> denoiser;
    for (const int64_t end = step + settings.steps_of(expert); step < end; ++step) {
      const bool changed = hooks.bind(expert, step);
      if (!denoiser) hooks.load(networks.transformer(expert).weights);
      const auto progress = [&](double done) { hooks.progress(static_cast<double>(step) + done); };
      progress(0);
      // It caches the text's keys and values, which new weights outdate.
      if (!denoiser || changed) denoiser.emplace(networks.transformer(expert).model, job, expert);
      const Tensor velocity = denoiser->velocity(latents, settings.schedule.timesteps[step], progress);
      solver.step(latents.floats(), velocity.floats());
      if (!all_finite(latents)) {
        throw RunError(concat("the latents hold NaN or infinity after step ", step + 1, " of ",
                              settings.schedule.steps(),
                              ". The weights may be damaged, or --cfg-scale or a LoRA's strength far too high"));
      }
    }
  }
  return latents;
}

void decode_latents(Networks& networks, const Tensor& latents,
                    const std::function<void(int64_t, const Tensor&)>& sink) {
  wan::VaeDecoder::Stream stream;
  int64_t index = 0;
  for (int64_t latent = 0; latent < latents.size(1); ++latent) {
    networks.vae().model.decode(latents.select(1, latent), stream, [&](const Tensor& frame) {
      if (!all_finite(frame)) {
        throw RunError(concat("the VAE gave NaN or infinity in frame ", index, ". Its weights may be damaged"));
      }
      for (float& value : frame.floats()) value = std::clamp(value * 0.5F + 0.5F, 0.0F, 1.0F);
      sink(index++, frame);
    });
  }
}

}  // namespace mutoscope
