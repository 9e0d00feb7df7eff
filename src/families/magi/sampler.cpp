#include "families/magi/sampler.h"

#include <algorithm>
#include "platform/machine.h"
#include "sampling/compression.h"

namespace mutoscope::magi {
namespace {

void add_scaled(const Tensor& sum, double weight, const Tensor& x) {
  std::ranges::transform(
      sum.floats(), x.floats(), sum.floats().begin(),
      [factor = static_cast<float>(weight)](float total, float value) { return total + factor * value; });
}

}  // namespace

ChunkSampler::ChunkSampler(Network<Transformer>& network, const Settings& settings, const Start& start,
                           bool adapters_change)
    : network_(network),
      ops_(network.weights.ops()),
      settings_(settings),
      schedule_(settings.schedule),
      start_(start),
      adapters_change_(adapters_change),
      passes_(settings, adapters_change, network.weights.ranks()),
      cache_(ops_, passes_.cache_size()),
      noise_(seed_at(settings.start_of(settings.schedule.given), settings.request.seed)) {
  const TransformerConfig& config = settings.transformer;
  const HeadShare& heads = network.model.heads();
  for (int64_t layer = 0; settings.budget && layer < config.layers; ++layer) {
    queries_.push_back(
        ops_.empty({settings.scoring_queries * heads.group(), heads.keys.count, config.head_dim}, ops_.type()));
  }
}

void ChunkSampler::run(const Hooks& hooks) {
  for (int64_t index = 0; index < schedule_.given; ++index) {
    make_room(index, hooks);
    pin_prefix(enter(index));
    forward_with_adapters(passes_.for_prefix(index), 0, hooks, Planner::ignore);
    chunks_.clear();
  }
  make_room(schedule_.given, hooks);

  const Snapshot* saved = hooks.snapshots != nullptr ? hooks.snapshots->saved() : nullptr;
  const int64_t saved_rounds = saved != nullptr ? saved->step : 0;
  const bool rebuilds_cache = saved_rounds > 0 && saved_rounds < schedule_.rounds() &&
                              !(settings_.flowcache && hooks.snapshots->restore_kv_cache(cache_to_save(saved_rounds)));
  for (int64_t round = 0; round < schedule_.rounds(); ++round) {
    const int64_t stage = schedule_.stage_of(round);
    if (schedule_.starts_stage(round) && stage < schedule_.chunks) enter(stage);
    const bool is_new = round >= saved_rounds;
    is_new ? take_round(round, hooks) : replay_round(round, rebuilds_cache, hooks);

    const auto [oldest, step] = schedule_.visits(round).front();
    chunks_.erase(oldest - 1);
    if (round + 1 < schedule_.rounds() && schedule_.starts_stage(round + 1) && (is_new || rebuilds_cache))
      make_room(stage + 1, hooks);
    if (round + 1 == saved_rounds) hooks.snapshots->arrive();
    if (is_new && hooks.snapshots != nullptr) hooks.snapshots->reach(snapshot(round + 1));
    if (step + 1 == schedule_.steps) hooks.emit(emitted_part(oldest));
  }
}

Tensor ChunkSampler::emitted_part(int64_t index) const {
  const int64_t frames = settings_.chunk[1];
  return chunks_.at(index).x.slice(1, std::max<int64_t>(settings_.first_emitted() - index * frames, 0), frames);
}

// Noise is drawn a chunk at a time, since the whole video's would grow with its length.
ChunkSampler::Chunk& ChunkSampler::enter(int64_t index) {
  Tensor x = ops_.backend().computes() ? noise_.normal(settings_.chunk) : Tensor::placeholder(settings_.chunk);
  if (start_.noise && !x.is_placeholder())
    copy_elements(start_.noise.slice(1, index * x.size(1), (index + 1) * x.size(1)), x);
  const Reuse reuse(network_.weights, settings_.flowcache.value_or(ReuseRule()),
                    [this](const Tensor& rows) { return network_.model.embed(rows); });
  KnownLatents prefix(settings_.chunk);
  const int64_t first = index * settings_.chunk[1];
  if (const int64_t count = std::min(settings_.prefix_frames - first, settings_.chunk[1]);
      count > 0 && !x.is_placeholder())
    prefix.set(1, 0, start_.prefix.slice(1, first, first + count));
  return chunks_.emplace(index, Chunk{x, start_.text_of(index), reuse, prefix}).first->second;
}

// The prefix's frames replace a chunk's own before every forward.
void ChunkSampler::pin_prefix(Chunk& chunk) const {
  chunk.prefix.hold(chunk.x);
  chunk.patches = network_.model.patchify(chunk.x);
}

void ChunkSampler::make_room(int64_t stage, const Hooks& hooks) {
  if (passes_.dropped_by(stage) == passes_.dropped_by(stage - 1)) return;
  if (hooks.snapshots != nullptr) hooks.snapshots->forget_kv_cache();
  if (!settings_.budget) return cache_.drop({0, settings_.chunk_tokens()}, passes_.cache_size().lasting);
  const Stopwatch stopwatch;
  compress_before(stage);
  Report::Cache& tally = hooks.cache;
  tally.compressions += 1;
  tally.dropped_tokens += settings_.chunk_tokens();
  tally.compression_seconds += stopwatch.seconds();
}

// A key is scored by all the query heads that use it. Ranks that hold the same key head pool their queries, and so keep
// the same keys.
std::vector<Tensor> ChunkSampler::whole_groups_of_queries() const {
  const TransformerConfig& config = settings_.transformer;
  const Ranks& ranks = network_.weights.ranks();
  const HeadShare& heads = network_.model.heads();
  if (ranks.shards() <= config.kv_heads) return queries_;
  const int64_t first = heads.queries.start % config.group();
  std::vector<Tensor> groups;
  for (const Tensor& own : queries_) {
    const Tensor all = ops_.constant({config.kv_heads, settings_.scoring_queries, config.group(), config.head_dim}, 0);
    const Tensor group = all[heads.keys.start];
    ops_.copy(own.reshape({group.size(0), heads.group(), config.head_dim}),
              group.slice(1, first, first + heads.group()));
    ranks.sum_over_shards(ops_, all);
    groups.push_back(ops_.contiguous(group.flatten(0).unsqueeze(1), ops_.type()));
  }
  return groups;
}

void ChunkSampler::compress_before(int64_t stage) {
  const int64_t tokens = settings_.chunk_tokens();
  const int64_t finished = std::max(schedule_.given, stage - schedule_.window + 1) - passes_.dropped_by(stage - 1);
  compress(ops_, cache_, whole_groups_of_queries(), settings_.transformer.group(), finished * tokens, tokens,
           passes_.cache_size().slots);
}

// A chunk that skips adds its last increment again, and leaves its keys and values as they were.
void ChunkSampler::take_round(int64_t round, const Hooks& hooks) {
  for (auto& [index, chunk] : chunks_) pin_prefix(chunk);
  const std::vector<ChunkSchedule::Visit> visits = schedule_.visits(round);
  for (const auto [index, step] : visits) {
    Chunk& chunk = chunks_.at(index);
    chunk.skips = chunk.reuse.skips([&] { return chunk.patches; }, step, round + 1 == schedule_.rounds());
    if (!chunk.skips) chunk.increment = Tensor::zeros(settings_.chunk);
    count_step(hooks.cache, chunk.skips);
  }

  ops_.begin_step(round);
  std::vector<Pass> passes = passes_.for_round(round);
  size_t entries = 0;
  for (Pass& pass : passes) {
    std::erase_if(pass, [this](const Entry& entry) { return chunks_.at(entry.chunk).skips; });
    entries += pass.size();
  }
  hooks.progress(static_cast<double>(round));
  for (size_t done = 0; const Pass& pass : passes) {
    const std::vector<Tensor> velocities = forward_with_adapters(pass, round, hooks, [&](double share) {
      hooks.progress(static_cast<double>(round) +
                     (static_cast<double>(done) + share * static_cast<double>(pass.size())) /
                         static_cast<double>(entries));
    });
    for (size_t i = 0; i < pass.size(); ++i) {
      const Entry& entry = pass[i];
      if (entry.weight == 0) continue;
      const float interval = settings_.times[entry.step + 1] - settings_.times[entry.step];
      add_scaled(chunks_.at(entry.chunk).increment, entry.weight * interval, velocities[i]);
    }
    done += pass.size();
  }

  // FlowCache, which keeps increments, is for models with one pass.
  std::vector<Tensor> increments;
  increments.reserve(visits.size());
  for (const auto [index, step] : visits) increments.push_back(chunks_.at(index).increment);
  network_.weights.ranks().sum_over_passes(ops_, increments);
  for (const auto [index, step] : visits) {
    const Chunk& chunk = chunks_.at(index);
    add_scaled(chunk.x, 1, chunk.increment);
    check_latents(chunk.x, round, schedule_.rounds());
  }
}

// Chunks whose LoRAs may differ can't share a forward.
std::vector<Tensor> ChunkSampler::forward_with_adapters(std::span<const Entry> pass, int64_t round, const Hooks& hooks,
                                                        const ProgressSink& progress) {
  const size_t together = adapters_change_ ? 1 : pass.size();
  std::vector<Tensor> velocities;
  for (size_t first = 0; first < pass.size(); first += together) {
    hooks.bind({.expert = Expert::low_noise,
                .step = std::min(pass[first].step, schedule_.steps - 1),
                .frame = settings_.start_of(pass[first].chunk)});
    const auto advance = [&](double done) {
      progress((static_cast<double>(first) + done * static_cast<double>(together)) / static_cast<double>(pass.size()));
    };
    std::ranges::move(forward(pass.subspan(first, together), round, advance), std::back_inserter(velocities));
  }
  return velocities;
}

std::vector<Tensor> ChunkSampler::forward(std::span<const Entry> pass, int64_t round, const ProgressSink& progress) {
  std::vector<Transformer::Chunk> inputs;
  for (const Entry& entry : pass) {
    const Chunk& chunk = chunks_.at(entry.chunk);
    // RoPE depends only on relative positions, so a chunk that sees only itself can start at frame 0.
    inputs.push_back({.patches = chunk.patches,
                      .first_frame = entry.access ? entry.chunk * settings_.chunk[1] : 0,
                      .time = entry.step == schedule_.steps ? settings_.clean_time : settings_.times[entry.step],
                      .conditional = entry.conditional,
                      .text = entry.prompted ? chunk.text : Tensor(),
                      .access = entry.access});
    if (!settings_.step_sizes.empty())
      inputs.back().step_size = settings_.step_sizes[round % schedule_.rounds_per_stage()];
  }
  return network_.model.forward(inputs, settings_.chunk, {cache_, queries_}, progress);
}

Work ChunkSampler::trace(Planner& planner) {
  const auto run_pass = [&](const Pass& pass) {
    for (const Entry& entry : pass) pin_prefix(enter(entry.chunk));
    forward(pass, 0, Planner::ignore);
    chunks_.clear();
    return planner.take_work();
  };
  // An entry's cost is that of running alone with its text length, plus its attention to the other chunks.
  std::map<int64_t, std::pair<Work, double>> alone;  // Each has the number of such entries.
  double attention_flops = 0;
  const auto tokens = static_cast<double>(settings_.chunk_tokens());
  const double per_key = 4 * tokens *
                         static_cast<double>(network_.model.heads().queries.count * settings_.transformer.head_dim *
                                             settings_.transformer.layers);
  Work work;
  Pass longest;
  const auto count = [&](const Pass& pass) {
    for (const Entry& entry : pass) {
      const auto [known, is_new] = alone.try_emplace(entry.prompted ? start_.text_of(entry.chunk).size(0) : -1);
      if (is_new) known->second.first = run_pass({{entry.chunk, entry.step, entry.prompted, entry.conditional}});
      known->second.second += 1;
      if (entry.access) attention_flops += per_key * (static_cast<double>(entry.access->seen.count) - tokens);
    }
    if (pass.size() > longest.size()) longest = pass;
  };
  for (int64_t index = 0; index < schedule_.given; ++index) count(passes_.for_prefix(index));
  for (int64_t round = 0; round < schedule_.rounds(); ++round) {
    ops_.check_for_stop();
    std::ranges::for_each(passes_.for_round(round), count);
    network_.weights.ranks().sum_over_passes(
        ops_, std::vector(schedule_.visits(round).size(), Tensor::placeholder(settings_.chunk)));
    work += planner.take_work();
  }
  for (const auto& [text_length, entries] : alone) work += entries.first * entries.second;
  work.flops += attention_flops;
  work.tasks.add_attention(attention_flops);
  run_pass(longest);
  if (!settings_.budget) return work;
  compress_before(schedule_.chunks - 1);
  return work + planner.take_work() * static_cast<double>(passes_.dropped_by(schedule_.chunks));
}

}  // namespace mutoscope::magi
