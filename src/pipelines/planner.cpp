#include "pipelines/planner.h"

#include <algorithm>

#include "pipelines/stages.h"

namespace mutoscope {
namespace {

// The program, its libraries, the tokenizer and the back end's scratch tiles.
constexpr int64_t kProgramBytes = 96'000'000;
// The sample, the solver's history and the velocities.
constexpr int64_t kHostCopiesOfLatents = 8;

void ignore(double /*done*/) {}

int64_t f32_bytes(const Shape& shape) { return element_count(shape) * size_of(DType::f32); }

}  // namespace

Planner::Planner(const ModelFolder& model, const Ops& target)
    : model_(model), ops_(std::make_unique<PlanningBackend>(target.backend()), target.type()), networks_(model, ops_) {}

void Planner::add_sampling(Job job) {
  if (needs_text_encoder(job)) {
    encode_prompts(networks_, job, ignore);
    record("text_encoder", networks_.text_encoder().weights, take_flops(), 0);
  }
  const Settings& settings = job.settings;
  for (const Expert expert : {Expert::high_noise, Expert::low_noise}) {
    if (expert == Expert::high_noise && !model_.has_two_experts()) continue;
    Network<wan::Transformer>& network = networks_.transformer(expert);
    double flops = 0;
    if (settings.steps_of(expert) > 0) {
      network.weights.load(ignore);
      const Denoiser denoiser(network.model, job, expert);
      flops = take_flops();
      denoiser.velocity(Tensor::placeholder(settings.latents), 0, ignore);
      flops += take_flops() * static_cast<double>(settings.steps_of(expert));
    }
    record(model_.transformer_name(expert), network.weights, flops, kHostCopiesOfLatents * f32_bytes(settings.latents));
  }
}

void Planner::add_decoding(const Shape& latents) {
  Network<wan::VaeDecoder>& network = networks_.vae();
  network.weights.load(ignore);
  double flops = 0;
  int64_t frame_bytes = 0;
  {
    // By the fourth latent frame every convolution has its whole history, and the later ones cost the same.
    const int64_t traced = std::min<int64_t>(latents[1], 4);
    wan::VaeDecoder::Stream stream;
    for (int64_t i = 1; i <= traced; ++i) {
      network.model.decode(Tensor::placeholder(latents).select(1, 0), stream,
                           [&](const Tensor& frame) { frame_bytes = frame.bytes(); });
      flops += take_flops() * static_cast<double>(i < traced ? 1 : latents[1] - traced + 1);
    }
  }
  record("vae", network.weights, flops, f32_bytes(latents) + 2 * frame_bytes);
}

double Planner::take_flops() {
  double flops = 0;
  for (const auto& [name, tally] : ops_.take_tallies()) flops += tally.flops;
  return flops;
}

void Planner::record(std::string name, const WeightSet& weights, double flops, int64_t host_bytes) {
  const int64_t loaded = backend().live_bytes();
  networks_.release();
  const int64_t working = backend().take_peak_bytes() - loaded;
  // A tenth more covers the gaps between blocks in the arena, and attention's packed keys.
  const int64_t peak = flops == 0 ? 0 : loaded + std::max(working + working / 10, weights.staging_bytes()) + host_bytes;
  plan_.networks.push_back({.name = std::move(name),
                            .tensors_used = weights.claimed_count(),
                            .tensors_spare = std::ssize(weights.checkpoint().tensors) - weights.claimed_count(),
                            .weight_bytes = std::max(loaded, weights.bytes()),
                            .peak_bytes = peak,
                            .flops = flops});
  plan_.peak_bytes = std::max(plan_.peak_bytes, kProgramBytes + peak);
  peak_without_weights_ = std::max(peak_without_weights_, kProgramBytes + peak - loaded);
  kept_weight_bytes_ += loaded;
}

}  // namespace mutoscope
