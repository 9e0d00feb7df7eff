// The smallest family there can be. Its transformer and its VAE are one linear layer each, and it ignores the prompt.

#include <memory>
#include <span>
#include <utility>
#include <vector>
#include "engine/denoising.h"
#include "engine/resolving.h"
#include "engine/tiled_codec.h"
#include "layers/linear.h"

namespace mutoscope {
namespace {

constexpr int64_t kChannels = 4;

template <int64_t Outputs>
struct Mixer {
  struct Config {
    static Config read(const Json& /*config*/) { return {}; }
  };

  Mixer(const Config& /*config*/, WeightSet& weights)
      : ops(weights.ops()), mix(Scope(weights) / "mix", kChannels, Outputs) {}

  // It takes [tokens, channels] to [tokens, Outputs], both on the host.
  Tensor operator()(const Tensor& x) const { return ops.download(mix(ops.upload(x), {}, DType::f32)); }

  Ops& ops;
  Linear mix;
};

using Transformer = Mixer<kChannels>;
using Vae = Mixer<3>;

class ToyDenoiser final : public Denoiser {
 public:
  explicit ToyDenoiser(const Transformer& transformer) : transformer_(transformer) {}

  std::vector<Streams> velocities(const Streams& x, float /*timestep*/, std::span<const size_t> passes,
                                  const ProgressSink& /*progress*/) override {
    return std::vector(passes.size(), Streams{transformer_(x[0])});
  }

 private:
  const Transformer& transformer_;
};

class ToyJob final : public Job {
 public:
  ToyJob(Request request, const NoteSink& note) : request_(std::move(request)) {
    resolve_size(request_, {.width = 16, .height = 16, .frames = 3, .fps = 8}, {2, 2, 64, {1, 1, 64}}, note);
    resolve_sampler(request_, scheduler_, note);
    schedule_ = resolve_schedule(request_, scheduler_, request_.steps.value_or(4), Schedule::simple, note);
    request_.steps = schedule_.steps();
  }

  const Request& settings() const override { return request_; }
  int64_t steps() const override { return schedule_.steps(); }
  Latents placeholders() const override { return as_latents({Tensor::placeholder(tokens())}); }

  void plan(Planner& planner) const override {
    const SamplingRun run = run_on(planner.networks());
    const Streams sample{Tensor::placeholder(tokens())};
    planner.record(run.phases[0].network, plan_phase(planner, run.phases[0], sample), run.host_bytes(sample));
  }

  void encode_prompts(Networks& /*networks*/, const ProgressSink& /*progress*/) override {}

  Latents denoise(Networks& networks, const Hooks& hooks) const override {
    const Streams noise{Noise(request_.seed).normal(tokens())};
    return copy_of(as_latents(DenoisingLoop(*this, hooks).sample(run_on(networks), noise)));
  }

 private:
  Shape grid() const { return {request_.frames.value_or(0), request_.height.value_or(0), request_.width.value_or(0)}; }
  Shape tokens() const { return {grid()[0] * grid()[1] * grid()[2], kChannels}; }
  Latents as_latents(const Streams& x) const {
    return {x[0].reshape({grid()[0], grid()[1], grid()[2], kChannels}).permute({3, 0, 1, 2})};
  }

  SamplingRun run_on(Networks& networks) const {
    auto& network = networks.get<Transformer>("transformer");
    return {.scheduler = scheduler_,
            .schedule = schedule_,
            .phases = {{network, steps(), [&network] { return std::make_unique<ToyDenoiser>(network.model); }}},
            .as_latents = [this](const Streams& x) { return as_latents(x); }};
  }

  Request request_;
  SchedulerConfig scheduler_{.sampler = "euler"};
  Schedule schedule_;
};

// Each latent is one pixel.
class ToyDecoder final : public VideoCodec {
 public:
  explicit ToyDecoder(Shape latents) : latents_(std::move(latents)) {}

  Layout layout() const override {
    return {.latents = latents_,
            .time_stride = 1,
            .pixels = {latents_[2], latents_[3], 3},
            .smallest_tile = 8,
            .frames_to_settle = 2};
  }

  Network<Vae>& network(Networks& networks) const override { return networks.get<Vae>("pixel_head"); }

  FrameSink start_tile(Networks& networks, const Tile& tile, int64_t /*frames*/, FrameSink next) const override {
    return [&vae = network(networks).model, tile, next](const Tensor& frame) {
      const Tensor whole = frame.permute({1, 2, 0});
      const Tensor part = convert(Region::within(whole, tile).crop(whole, 0), DType::f32);
      next(vae(part.reshape({tile[0].count * tile[1].count, kChannels})).reshape({tile[0].count, tile[1].count, 3}));
    };
  }

 private:
  Shape latents_;
};

class ToyRecipe final : public Recipe {
 public:
  AnyNetwork& transformer(Networks& networks, Expert /*expert*/) const override {
    return networks.get<Transformer>("transformer");
  }

  std::unique_ptr<Job> read_job(const Request& request, const JobContext& context) const override {
    return std::make_unique<ToyJob>(request, context.note);
  }

  double default_fps() const override { return 8; }
  Shape video_shape() const override { return {kChannels, -1, -1, -1}; }

  std::unique_ptr<Decoding> decoding_of(const Latents& latents) const override {
    return std::make_unique<TiledDecoding>(std::make_shared<ToyDecoder>(latents.video.shape()), latents);
  }
};

}  // namespace

const Family& toy_family() {  // NOLINT(misc-use-internal-linkage): the registry declares it
  static const Family family{
      .name = "Toy",
      .title = "Toy",
      .pipeline_classes = {"ToyPipeline"},
      .settings = {"steps", "flow_shift", "sampling_method", "scheduler", "eta", "sigmas"},
      .recipe = [](const ModelFolder& /*model*/) -> std::unique_ptr<Recipe> { return std::make_unique<ToyRecipe>(); },
      .further_parts = {{"pixel_head", "vae"}}};
  return family;
}

}  // namespace mutoscope
