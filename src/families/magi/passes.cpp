#include "families/magi/passes.h"
#include <algorithm>

namespace mutoscope::magi {
namespace {

// The schedule passes exactly through the configs' times, and rounding must not decide on which side a step falls.
constexpr double kMargin = 1e-7;
// This share of a nearly clean chunk's velocity comes from a copy that sees no earlier chunks.
constexpr double kCopyWeight = 0.3;

}  // namespace

Passes::Passes(const Settings& settings, bool one_by_one, const Ranks& ranks)
    : settings_(settings),
      schedule_(settings.schedule),
      reach_(reach_of(settings)),
      one_by_one_(one_by_one),
      ranks_(ranks) {}

// The window's keys and values are computed anew in every forward, so only those of finished chunks need to last.
// FlowCache skips forwards, and so keeps them all.
KvCache::Size Passes::cache_size() const {
  const int64_t slots = std::min(reach_ ? *reach_ + 1 : settings_.budget.value_or(schedule_.chunks), schedule_.chunks);
  int64_t lasting = slots;
  if (reach_ && !settings_.flowcache && !one_by_one_)
    lasting = std::min(std::max(*reach_ + 1 - schedule_.window, schedule_.given), slots);
  const TransformerConfig& config = settings_.transformer;
  return {config.layers, ranks_.heads(config.heads, config.kv_heads).keys.count, config.head_dim,
          slots * settings_.chunk_tokens(), lasting * settings_.chunk_tokens()};
}

int64_t Passes::dropped_by(int64_t stage) const {
  if (reach_) return std::max<int64_t>(stage - *reach_, 0);
  return settings_.budget ? std::max<int64_t>(std::min(stage + 1, schedule_.chunks) - *settings_.budget, 0) : 0;
}

Pass Passes::for_prefix(int64_t chunk) const {
  return {{chunk, schedule_.steps, false, settings_.guidance.empty(), access_of(chunk, settings_.clean_range, chunk)}};
}

Pass Passes::for_finished(int64_t chunk, int64_t stage) const {
  const std::optional<int64_t> range = reach_ ? std::optional(settings_.clean_range) : std::nullopt;
  return {{chunk, schedule_.steps, false, true, access_of(chunk, range, stage)}};
}

std::vector<Pass> Passes::for_round(int64_t round) const {
  Pass prompted = window_of(round, true);
  if (settings_.guidance.empty()) {
    Entry& oldest = prompted[prompted[0].step == schedule_.steps ? 1 : 0];
    if (!settings_.flowcache && settings_.times[oldest.step] > settings_.nearly_clean_time - kMargin) {
      oldest.weight = 1 - kCopyWeight;
      prompted.push_back({oldest.chunk, oldest.step, true, true, std::nullopt, kCopyWeight});
    }
    return {prompted};
  }

  // v = text * prompted + (history - text) * unprompted + (1 - history) * alone
  Pass unprompted = window_of(round, false);
  Pass alone;
  for (size_t i = 0; i < prompted.size(); ++i) {
    const auto [chunk, step] = std::pair(prompted[i].chunk, prompted[i].step);
    if (step == schedule_.steps) continue;
    const auto later = std::ranges::find_if(
        settings_.guidance, [&](const GuidanceInterval& one) { return one.from - kMargin >= settings_.times[step]; });
    const GuidanceInterval& guidance = *std::prev(later);
    prompted[i].weight = guidance.text;
    unprompted[i].weight = guidance.history - guidance.text;
    if (guidance.history != 1) alone.push_back({chunk, step, false, false, std::nullopt, 1 - guidance.history});
  }
  while (!prompted.empty() && prompted.back().weight == 0) prompted.pop_back();
  // The unprompted pass comes later, so that its keys and values stay in the cache. A rank that runs only the prompted
  // pass still needs the unprompted keys and values of a finished chunk.
  if (!ranks_.runs_pass(1)) unprompted.resize(ranks_.runs_pass(0) && unprompted[0].step == schedule_.steps ? 1 : 0);
  if (!ranks_.runs_pass(0)) prompted.clear();
  if (!ranks_.runs_pass(2)) alone.clear();
  std::vector<Pass> passes{prompted, unprompted, alone};
  std::erase_if(passes, [](const Pass& pass) { return pass.empty(); });
  return passes;
}

KvCache::Access Passes::access_of(int64_t chunk, std::optional<int64_t> range, int64_t stage) const {
  const int64_t place = chunk - dropped_by(stage);
  const int64_t seen = std::min(range.value_or(place + 1), place + 1);
  const int64_t tokens = settings_.chunk_tokens();
  return {place * tokens, {(place + 1 - seen) * tokens, seen * tokens}};
}

// In a stage's first round, the pass starts with the chunk that has just finished.
Pass Passes::window_of(int64_t round, bool prompted) const {
  const int64_t stage = schedule_.stage_of(round);
  const auto access = [&](int64_t chunk, int64_t step) {
    if (!reach_) return access_of(chunk, std::nullopt, stage);
    const int64_t part = step * std::ssize(settings_.ranges) / schedule_.steps;
    return access_of(chunk, step == schedule_.steps ? settings_.clean_range : settings_.ranges[part], stage);
  };
  Pass pass;
  if (const int64_t finished = stage - schedule_.window;
      schedule_.starts_stage(round) && finished >= schedule_.given && !settings_.flowcache) {
    pass.push_back({finished, schedule_.steps, false, prompted, access(finished, schedule_.steps)});
  }
  for (const auto [chunk, step] : schedule_.visits(round))
    pass.push_back({chunk, step, prompted, prompted, access(chunk, step), 1});
  return pass;
}

}  // namespace mutoscope::magi
