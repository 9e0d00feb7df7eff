#include "families/ltx2/networks/transformer.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "layers/timestep.h"

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kTimeFrequencies = 256;

Scope own(const Scope& scope, Modality modality, const std::string& name) {
  return scope / (modality == kVideo ? name : "audio_" + name);
}

int64_t width_of(const TransformerConfig& config, Modality modality) { return config.streams[modality].heads.width(); }

Modality other_than(Modality modality) { return modality == kVideo ? kAudio : kVideo; }

// Cross-modal attention has the audio's heads, but rotates the video's tokens with the video's head count.
int64_t inseparable_heads(const TransformerConfig& config) {
  const int64_t audio = config.streams[kAudio].heads.count;
  return audio / std::gcd(audio, config.streams[kVideo].heads.count);
}

// The result is what each modality makes of a pass's choice. The plain pass's choices are 0 and false.
template <typename Choice>
PerModality<Choice> by_modality(const Pass& pass, Choice choice) {
  return {choice, pass.spares_audio ? Choice{} : choice};
}

// Times holds the distinct timesteps of a stream's tokens. Each segment's row is an index into `values`.
struct Times {
  Times(int64_t tokens, const std::vector<Held>& held, float timestep) {
    std::vector<float> strengths(tokens, 0);
    for (const auto& [span, strength] : held) std::fill_n(strengths.begin() + span.start, span.count, strength);
    std::map<float, int64_t> rows;
    for (int64_t token = 0; token < tokens; ++token) {
      if (token == 0 || strengths[token] != strengths[token - 1]) {
        const auto [row, is_new] = rows.emplace(strengths[token], std::ssize(values));
        if (is_new) values.push_back(timestep * (1 - strengths[token]));
        segments.push_back({token, token, row->second});
      }
      ++segments.back().stop;
    }
  }

  std::vector<float> values;
  std::vector<Segment> segments;
};

// The result has a row for each timestep.
Tensor sinusoids(Ops& ops, const std::vector<float>& timesteps) {
  Tensor all = ops.empty({std::ssize(timesteps), kTimeFrequencies}, DType::f32);
  for (int64_t row = 0; const float timestep : timesteps)
    ops.copy(sinusoid(ops, timestep, kTimeFrequencies)[0], all[row++]);
  return all;
}

}  // namespace

// Branches holds the passes' residual streams. A pass shares the first pass's streams until the two diverge.
class Transformer::Branches {
 public:
  Branches(Ops& ops, const std::vector<Pass>& passes, Streams start)
      : ops_(ops), passes_(passes), streams_(passes.size()) {
    streams_[0] = std::move(start);
  }

  // Calls `work(streams, choice)` on each branch, where `choose(pass)` says how a pass does this stage.
  template <typename Choose, typename Work>
  void run(const Choose& choose, const Work& work) {
    for (size_t i = 1; i < passes_.size(); ++i) {
      if (streams_[i] || choose(passes_[i]) == choose(passes_[0])) continue;
      const auto& [video, audio] = *streams_[0];
      streams_[i] = {ops_.contiguous(video, DType::f32), ops_.contiguous(audio, DType::f32)};
    }
    for (size_t i = 0; i < passes_.size(); ++i) {
      if (streams_[i]) work(*streams_[i], choose(passes_[i]));
    }
  }

  const Streams& of(size_t pass) const { return streams_[pass] ? *streams_[pass] : *streams_[0]; }

 private:
  Ops& ops_;
  const std::vector<Pass>& passes_;
  std::vector<std::optional<Streams>> streams_;
};

Transformer::Clock::Clock(const Scope& scope, int64_t width, int64_t rows)
    : ops(&scope.ops()),
      rows(rows),
      embed(embedder(scope / "emb.timestep_embedder", kTimeFrequencies, width, Activation::silu, {.keep_f32 = true})),
      project(scope / "linear", width, rows * width) {}

Tensor Transformer::Clock::rows_of(const Tensor& embedding) const {
  return project(ops->activate(embedding, Activation::silu), {}, DType::f32).unflatten(1, {rows, embedding.size(1)});
}

Tensor Transformer::Clock::rows_at(const std::vector<float>& timesteps) const {
  return rows_of(embed(sinusoids(*ops, timesteps)));
}

Transformer::Clocks::Clocks(const TransformerConfig& config, const Scope& root, Modality modality)
    : main(own(root, modality, "time_embed"), width_of(config, modality), 9),
      exchange(root / (modality == kVideo ? "av_cross_attn_video_scale_shift" : "av_cross_attn_audio_scale_shift"),
               width_of(config, modality), 4),
      exchange_gate(root / (modality == kVideo ? "av_cross_attn_video_a2v_gate" : "av_cross_attn_audio_v2a_gate"),
                    width_of(config, modality), 1) {
  if (config.prompt_follows_time) prompt.emplace(own(root, modality, "prompt_adaln"), width_of(config, modality), 2);
}

Transformer::Half::Half(const TransformerConfig& config, const Scope& scope, Modality modality)
    : table(&own(scope, modality, "scale_shift_table").plain({9, width_of(config, modality)})),
      prompt_table(&own(scope, modality, "prompt_scale_shift_table").plain({2, width_of(config, modality)})),
      exchange_table(
          &(scope / ((modality == kVideo ? "video" : "audio") + std::string("_a2v_cross_attn_scale_shift_table")))
               .plain({5, width_of(config, modality)})),
      self(own(scope, modality, "attn1"), width_of(config, modality), config.streams[modality].heads),
      prompt(own(scope, modality, "attn2"), width_of(config, modality), config.streams[modality].heads,
             width_of(config, modality)),
      other(
          scope / (modality == kVideo ? "audio_to_video_attn" : "video_to_audio_attn"), width_of(config, modality),
          {config.streams[kAudio].heads.count, config.streams[kAudio].heads.dim, config.streams[modality].heads.gated},
          width_of(config, other_than(modality)), inseparable_heads(config)),
      feed_forward(own(scope, modality, "ff"), width_of(config, modality), 4 * width_of(config, modality),
                   config.streams[modality].feed_forward_bias) {}

Transformer::Ends::Ends(const TransformerConfig& config, const Scope& root, Modality modality)
    : in(own(root, modality, "proj_in"), config.streams[modality].channels, width_of(config, modality),
         {.keep_f32 = true}),
      table(&own(root, modality, "scale_shift_table").plain({2, width_of(config, modality)})),
      out(own(root, modality, "proj_out"), width_of(config, modality), config.streams[modality].channels,
          {.keep_f32 = true}) {}

Transformer::Transformer(const TransformerConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      ranks_(weights.ranks()),
      ends_{{{config, Scope(weights), kVideo}, {config, Scope(weights), kAudio}}},
      clocks_(weights, 2, [&](int64_t modality) { return Clocks(config, Scope(weights), kModalities[modality]); },
              {.sensitive = true}),
      blocks_(weights, config.layers, [&](int64_t index) {
        const Scope scope = Scope(weights) / "transformer_blocks" / index;
        return Block{{{config, scope, kVideo}, {config, scope, kAudio}}};
      }) {
  if (config.has_keyframe_embedding)
    keyframe_embedding_ = &(Scope(weights) / "keyframes_abs_pos_embedding").plain({1, width_of(config, kVideo)});
  weights.refuse_unclaimed([](std::string_view) { return false; });
}

std::vector<Transformer::Streams> Transformer::forward(const Streams& latents, float timestep, const HeldTokens& held,
                                                       const std::vector<Streams>& prompts, const Positions& positions,
                                                       const std::vector<Pass>& passes,
                                                       const std::function<void(double)>& progress) const {
  const PerModality<Times> times{
      {{latents[kVideo].size(0), held[kVideo], timestep}, {latents[kAudio].size(0), held[kAudio], timestep}}};
  const PerModality<float> of_stream{timestep, std::ranges::max(times[kAudio].values)};
  Streams embedded_time;
  PerModality<Modulation> time;
  clocks_.for_each([&](const Clocks& clocks, int64_t index) {
    const Modality i = kModalities[index];
    const std::vector<float>& own = times[i].values;
    embedded_time[i] = clocks.main.embed(sinusoids(ops_, own));
    time[i] = {.main = clocks.main.rows_of(embedded_time[i]),
               .prompt = clocks.prompt ? clocks.prompt->rows_at({of_stream[i]})[0] : Tensor(),
               .exchange = clocks.exchange.rows_at(held[kAudio].empty() ? std::vector(own.size(), timestep) : own),
               .exchange_gate = clocks.exchange_gate.rows_at({of_stream[other_than(i)] * config_.gate_time_scale})[0],
               .segments = positions.own[i].split().own(times[i].segments)};
  });

  const SequenceSplit& split = positions.own[kVideo].split();
  Branches branches(ops_, passes,
                    {with_keyframe_embedding(ends_[kVideo].in(split.own(latents[kVideo])), positions),
                     ends_[kAudio].in(latents[kAudio])});
  blocks_.for_each([&](const Block& block, int64_t index) {
    run(block, index, time, prompts, positions, branches);
    progress(blocks_.done_after(index));
  });

  std::vector<Streams> velocities(passes.size());
  for (const Modality modality : kModalities) {
    const Tensor& table = ends_[modality].table->tensor();
    const Tensor shift = ops_.add(embedded_time[modality], table[0]);
    const Tensor scale = ops_.add(embedded_time[modality], table[1]);
    for (size_t pass = 0; pass < passes.size(); ++pass) {
      const Tensor& x = branches.of(pass)[modality];
      velocities[pass][modality] = ends_[modality].out(
          ops_.norm_modulate(x, {Norm::Kind::layer, 1e-6F}, shift, scale, time[modality].segments, DType::f32));
    }
  }
  // Each rank has computed all of the audio, but gives only its share, so that all go on from the same bits.
  const SequenceSplit audio_split(ranks_, latents[kAudio].size(0));
  for (auto& [video, audio] : velocities) {
    video = split.gather(ops_, video);
    audio = audio_split.gather(ops_, audio_split.own(audio));
  }
  return velocities;
}

void Transformer::run(const Block& block, int64_t index, const PerModality<Modulation>& time,
                      const std::vector<Streams>& prompts, const Positions& positions, Branches& branches) const {
  const PerModality<Modulation> m{modulation_of(block[kVideo], time[kVideo]),
                                  modulation_of(block[kAudio], time[kAudio])};

  branches.run([index](const Pass& pass) { return by_modality(pass, pass.bypassed.contains(index)); },
               [&](const Streams& x, const PerModality<bool>& bypasses) {
                 for (const Modality i : kModalities) {
                   const Tensor h = modulate(x[i], m[i], 0);
                   bypasses[i] ? block[i].self.bypass(x[i], h, m[i].gate(2))
                               : block[i].self.within(x[i], h, positions.own[i], index, m[i].gate(2));
                 }
               });

  // The timestep modulates the prompt, so its keys and values serve all passes but only this step.
  std::map<std::pair<size_t, Modality>, Attention::KeysAndValues> projected;
  branches.run([](const Pass& pass) { return by_modality(pass, pass.prompt); },
               [&](const Streams& x, const PerModality<size_t>& prompt) {
                 for (const Modality i : kModalities) {
                   Attention::KeysAndValues& context = projected[{prompt[i], i}];
                   if (!context.keys) {
                     const Tensor rows = m[i].prompt.unsqueeze(1).unsqueeze(1);
                     context = block[i].prompt.project(
                         ops_.scale_shift(prompts[prompt[i]][i].unsqueeze(0), rows[1], rows[0], false)[0], {});
                   }
                   block[i].prompt.across(x[i], modulate(x[i], m[i], 6), {}, context, m[i].gate(8));
                 }
               });
  projected.clear();

  branches.run([](const Pass& pass) { return pass.isolated; },
               [&](const Streams& x, bool isolated) {
                 if (!isolated) exchange(block, m, positions, x);
                 for (const Modality i : kModalities) {
                   m[i].gate(5).add_to(x[i], block[i].feed_forward, modulate(x[i], m[i], 3));
                 }
               });
}

// Each modality attends to the other's stream as it was before either was updated.
void Transformer::exchange(const Block& block, const PerModality<Modulation>& m, const Positions& positions,
                           const Streams& x) const {
  const auto seen_for = [&](Modality listener, Modality i) {
    const int64_t first_row = listener == kVideo ? 0 : 2;
    return ops_.norm_modulate(x[i], {Norm::Kind::rms, config_.eps}, m[i].exchange.select(1, first_row + 1),
                              m[i].exchange.select(1, first_row), m[i].segments, ops_.type());
  };
  PerModality<Attention::KeysAndValues> heard;
  for (const Modality i : kModalities) {
    heard[i] = block[i].other.project(seen_for(i, other_than(i)), positions.shared[other_than(i)]);
  }
  for (const Modality i : kModalities) {
    block[i].other.across(x[i], seen_for(i, i), positions.shared[i], heard[i], {m[i].exchange_gate[0]});
  }
}

// The embedding marks the first latent frame, which stands for a single picture. `video` holds this rank's tokens.
Tensor Transformer::with_keyframe_embedding(Tensor video, const Positions& positions) const {
  if (keyframe_embedding_ == nullptr) return video;
  const Tensor first = positions.own[kVideo].split().run_among_own(video, positions.first_frame);
  ops_.add(first, keyframe_embedding_->tensor(), first);
  return video;
}

Transformer::Modulation Transformer::modulation_of(const Half& half, const Modulation& time) const {
  const Tensor& exchange = half.exchange_table->tensor();
  return {.main = ops_.add(time.main, half.table->tensor()),
          .prompt = time.prompt ? ops_.add(half.prompt_table->tensor(), time.prompt) : half.prompt_table->tensor(),
          .exchange = ops_.add(time.exchange, exchange.slice(0, 0, 4)),
          .exchange_gate = ops_.add(exchange.slice(0, 4, 5), time.exchange_gate),
          .segments = time.segments};
}

Tensor Transformer::modulate(const Tensor& x, const Modulation& m, int64_t row) const {
  return ops_.norm_modulate(x, {Norm::Kind::rms, config_.eps}, m.main.select(1, row), m.main.select(1, row + 1),
                            m.segments, ops_.type());
}

}  // namespace mutoscope::ltx2
