#include "backends/sparse/attention.h"

#include <atomic>
#include <deque>

#include "backends/sparse/sample.h"

namespace mutoscope::sparse {
namespace {

// Some stages have only two parts for a head, so many workers need several heads at once.
int64_t heads_at_once(int workers) { return ceil_div(workers, 2); }

// A HeadRun is one head on its way through the stages.
struct HeadRun {
  HeadRun(const Kernel& kernel, const Choice& choice, Head head, float scale)
      : pooled(kernel, choice, std::move(head), scale) {}

  PooledHead pooled;
  std::optional<Sample> sample;
  int64_t kept = 0;
  std::atomic<int64_t> exact_pairs = 0;
};

void run_heads(const Kernel& kernel, const Choice& choice, const Sparsity& sparsity, std::deque<HeadRun>& runs) {
  constexpr int64_t kPoolingParts = 16;
  constexpr int64_t kBlocksPerTask = 8;
  const auto stage = [&](int64_t parts, const std::function<void(HeadRun&, int part)>& body) {
    kernel.share_out(std::ssize(runs) * parts,
                     [&](int64_t task) { body(runs[task / parts], static_cast<int>(task % parts)); });
  };
  if (sparsity.regroups) {
    stage(2, [](HeadRun& run, int side) { run.pooled.measure_spread(side); });
    stage(2, [](HeadRun& run, int side) { run.pooled.regroup(side); });
  }
  stage(kPoolingParts, [](HeadRun& run, int part) { run.pooled.pool_keys(part, kPoolingParts); });
  stage(1, [](HeadRun& run, int) { run.pooled.centre_keys(); });
  stage(kPoolingParts, [](HeadRun& run, int part) { run.pooled.pool_queries(part, kPoolingParts); });

  // A model that was trained with VSA does not aim at dense attention, so it has no error to measure.
  if (!runs[0].pooled.head().coarse_gate) {
    stage(1, [&](HeadRun& run, int) { run.sample.emplace(kernel, run.pooled); });
    stage(Sample::kParts, [&](HeadRun& run, int part) {
      run.sample->attend_densely(part);
      if (sparsity.error) run.sample->try_densities(part);
    });
  }
  for (HeadRun& run : runs) {
    run.kept = run.sample && sparsity.error ? run.sample->least_kept_within(*sparsity.error)
                                            : choice.kept_at(sparsity.density);
  }

  const std::vector<int32_t> blocks = indexes_below(choice.queries().count());
  stage(ceil_div(std::ssize(blocks), kBlocksPerTask), [&](HeadRun& run, int part) {
    const Indexes rest = Indexes(blocks).subspan(part * kBlocksPerTask);
    run.exact_pairs += run.pooled.attend(rest.first(std::min(kBlocksPerTask, std::ssize(rest))), run.kept);
  });
}

}  // namespace

SparseTally attention(const Kernel& kernel, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                      const Sparsity& sparsity, const Tensor& y) {
  const AttentionSite& site = softmax.site.value();
  const Choice choice(site, q.size(0), k.size(0), sparsity.regroups);
  const int64_t all_pairs = q.size(0) * k.size(0);
  const int64_t batch = heads_at_once(kernel.workers());
  SparseTally tally;
  for (int64_t first = 0; first < q.size(1); first += batch) {
    std::deque<HeadRun> runs;
    for (int64_t head = first; head < std::min(first + batch, q.size(1)); ++head) {
      const auto own = [head](const Tensor& x) { return x ? x.select(1, head) : x; };
      runs.emplace_back(kernel, choice, Head{own(q), own(k), own(v), own(y), own(site.coarse_gate)}, softmax.scale);
    }
    run_heads(kernel, choice, sparsity, runs);
    for (const HeadRun& run : runs) {
      const double density = static_cast<double>(run.exact_pairs) / static_cast<double>(all_pairs);
      tally += SparseTally::of_heads(1, density, run.sample && density < 1 ? run.sample->error_reached() : 0);
    }
  }
  return tally;
}

// A head holds its keys and values, and regrouping takes about this much more for each row. A worker's share of the
// sample takes some megabytes.
int64_t scratch_bytes(int workers, const Tensor& q, const Tensor& k) {
  constexpr int64_t kBytesPerRow = 128;
  constexpr int64_t kBytesPerWorker = int64_t{6} << 20;
  const int64_t head_bytes = 2 * k.size(0) * k.size(2) * size_of(DType::f32) + (q.size(0) + k.size(0)) * kBytesPerRow;
  return std::min(heads_at_once(workers), q.size(1)) * head_bytes + workers * kBytesPerWorker;
}

}  // namespace mutoscope::sparse
