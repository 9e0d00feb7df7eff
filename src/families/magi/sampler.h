#pragma once

#include <functional>
#include <map>
#include <span>

#include "core/noise.h"
#include "engine/known_latents.h"
#include "engine/planner.h"
#include "engine/snapshot.h"
#include "families/magi/networks/transformer.h"
#include "families/magi/passes.h"

namespace mutoscope::magi {

// A run starts from these inputs, which are on the host.
struct Start {
  // `text_of` returns a chunk's text, as f32 [tokens, text width].
  std::function<Tensor(int64_t chunk)> text_of;
  Tensor prefix;  // optional, f32 [channels, frames, height, width]
  Tensor noise;   // The optional noise has the same axes, spans all chunks, and may be of any type.
};

// A ChunkSampler holds one video's state: the chunks in the window, and the KV cache.
class ChunkSampler {
 public:
  ChunkSampler(Network<Transformer>& network, const Settings& settings, const Start& start, bool adapters_change);

  void run(const Hooks& hooks);
  // `trace` needs a back end that only plans. It runs the largest forward, and returns the work of the whole run.
  Work trace(Planner& planner);

 private:
  struct Chunk {
    Tensor x;
    Tensor text;
    Reuse reuse;
    KnownLatents prefix;
    Tensor patches;    // These are the patches of `x`, on the device.
    Tensor increment;  // The last computed step added this to `x`.
    bool skips = false;
  };

  Chunk& enter(int64_t index);
  void pin_prefix(Chunk& chunk) const;
  void make_room(int64_t stage, const Hooks& hooks);
  // The result is the part of a finished chunk that belongs to the video.
  Tensor emitted_part(int64_t index) const;
  std::vector<Tensor> whole_groups_of_queries() const;
  void compress_before(int64_t stage);
  void take_round(int64_t round, const Hooks& hooks);
  std::vector<Tensor> forward_with_adapters(std::span<const Entry> pass, int64_t round, const Hooks& hooks,
                                            const ProgressSink& progress);
  std::vector<Tensor> forward(std::span<const Entry> pass, int64_t round, const ProgressSink& progress);

  // The methods in resuming.cpp save a run's state after `rounds`, and bring a resumed run back there.
  Snapshot snapshot(int64_t rounds) const;
  std::vector<Tensor> cache_to_save(int64_t rounds) const;
  void replay_round(int64_t round, bool rebuilds_cache, const Hooks& hooks);
  void restore_chunks(const Snapshot& saved, bool with_reuse);

  Network<Transformer>& network_;
  Ops& ops_;
  const Settings& settings_;
  const ChunkSchedule& schedule_;
  const Start& start_;
  bool adapters_change_;
  Passes passes_;
  KvCache cache_;
  std::vector<Tensor> queries_;  // Each layer has one tensor, if the cache is compressed.
  Noise noise_;
  std::map<int64_t, Chunk> chunks_;
};

}  // namespace mutoscope::magi
