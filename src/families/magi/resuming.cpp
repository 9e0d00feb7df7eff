#include <algorithm>

#include "core/text.h"
#include "families/magi/sampler.h"

// The keys and values of a finished chunk depend only on the finished latents, so a resumed run computes them again.
// FlowCache keeps those of a chunk's last computed step instead, so its cache is saved.
namespace mutoscope::magi {

Snapshot ChunkSampler::snapshot(int64_t rounds) const {
  Snapshot all{.step = rounds};
  for (const auto [index, step] : schedule_.visits(rounds - 1)) {
    const Chunk& chunk = chunks_.at(index);
    const std::string name = concat("chunk.", index);
    all.tensors[name + ".sample"] = Tensor::from(chunk.x.floats(), chunk.x.shape());
    if (settings_.flowcache) all.tensors[name + ".increment"] = chunk.increment;
    all.set_reuse(name + ".reuse", chunk.reuse);
  }
  if (settings_.flowcache && rounds < schedule_.rounds()) all.kv_cache = cache_to_save(rounds);
  return all;
}

// Only the slots in use are saved, and a chunk at a time, so that no piece takes much memory.
std::vector<Tensor> ChunkSampler::cache_to_save(int64_t rounds) const {
  const int64_t entered = std::min(schedule_.stage_of(rounds - 1) + 1, schedule_.chunks);
  const int64_t held = entered - passes_.dropped_by(schedule_.stage_of(rounds));
  const int64_t tokens = settings_.chunk_tokens();
  std::vector<Tensor> views = queries_;
  for (int64_t layer = 0; layer < cache_.layers(); ++layer) {
    for (int64_t place = 0; place < held; ++place) {
      const auto [keys, values] = cache_.at(layer, {place * tokens, tokens});
      views.insert(views.end(), {keys, values});
    }
  }
  return views;
}

// Without FlowCache, a finished chunk is stored by the next stage's first round. That pass runs again whole, with the
// other chunks still as noise, since a matmul's rounding may depend on its number of rows. With FlowCache this only
// comes close to the saved cache, and is for a run that can't use that.
void ChunkSampler::replay_round(int64_t round, bool rebuilds_cache, const Hooks& hooks) {
  const Snapshot& saved = *hooks.snapshots->saved();
  const auto store = [&](const Pass& pass) {
    for (const Entry& entry : pass) pin_prefix(chunks_.at(entry.chunk));
    ops_.begin_step(round);
    forward_with_adapters(pass, round, hooks, Planner::ignore);
  };
  ops_.check_for_stop();
  hooks.progress(static_cast<double>(saved.step));
  if (rebuilds_cache) {
    std::vector<Pass> passes = passes_.for_round(round);
    std::erase_if(passes, [this](const Pass& pass) { return pass[0].step < schedule_.steps; });
    if (!passes.empty()) store(passes.back());
  }

  const auto [oldest, step] = schedule_.visits(round).front();
  const bool finishes = step + 1 == schedule_.steps;
  if (round + 1 == saved.step) {
    restore_chunks(saved, !rebuilds_cache);
  } else if (finishes) {
    const Tensor part = emitted_part(oldest);
    copy_elements(hooks.snapshots->recall_chunk(part.shape()), part);
  }
  if (!finishes || !rebuilds_cache || !settings_.flowcache) return;
  // Storing it would put the prefix back into the chunk, which is still to be emitted.
  const Tensor finished = Tensor::from(chunks_.at(oldest).x.floats(), settings_.chunk);
  store(passes_.for_finished(oldest, schedule_.stage_of(round)));
  chunks_.at(oldest).x = finished;
}

// A chunk can reuse its last step only if the cache has that step's keys and values.
void ChunkSampler::restore_chunks(const Snapshot& saved, bool with_reuse) {
  for (const auto [index, step] : schedule_.visits(saved.step - 1)) {
    Chunk& chunk = chunks_.at(index);
    const std::string name = concat("chunk.", index);
    chunk.x = saved.tensor(name + ".sample", settings_.chunk);
    if (settings_.flowcache) chunk.increment = saved.tensor(name + ".increment", settings_.chunk);
    if (with_reuse) saved.restore_reuse(name + ".reuse", chunk.reuse);
  }
}

}  // namespace mutoscope::magi
