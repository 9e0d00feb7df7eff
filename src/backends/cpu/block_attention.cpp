#include "backends/cpu/block_attention.h"

namespace mutoscope::cpu {

void BlockKernel::attend_densely(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& y) const {
  // A task's queries and results stay in the core's own cache while all the keys pass.
  constexpr int64_t kMostBlocksPerTask = 8;
  constexpr int64_t kBlocksPerLoad = 16;
  const sparse::Blocks queries = sparse::Blocks::consecutive(q.size(0));
  const sparse::Blocks keys = sparse::Blocks::consecutive(k.size(0));
  const std::vector<int32_t> all_keys = sparse::indexes_below(keys.count());
  const int64_t wanted_tasks = 16L * workers_.count();
  // Tasks shrink before more heads are held at once, but not so far that they wait for memory, unless work is scarce.
  const int64_t least_blocks = std::clamp<int64_t>(queries.count() * q.size(1) / wanted_tasks, 1, 3);
  const int64_t blocks_per_task = std::clamp(queries.count() / wanted_tasks, least_blocks, kMostBlocksPerTask);
  const int64_t tasks_per_head = ceil_div(queries.count(), blocks_per_task);
  const int64_t loads_per_head = ceil_div(keys.count(), kBlocksPerLoad);
  // The fewer heads there are at once, the more of their keys stay in the shared cache.
  const int64_t heads_at_once = ceil_div(wanted_tasks, tasks_per_head);

  for (int64_t first_head = 0; first_head < q.size(1); first_head += heads_at_once) {
    std::vector<std::unique_ptr<sparse::KeyBlocks>> held;
    for (int64_t head = first_head; head < std::min(first_head + heads_at_once, q.size(1)); ++head)
      held.push_back(hold(k.select(1, head), v.select(1, head), keys));
    share_out(std::ssize(held) * loads_per_head, [&](int64_t task) {
      const int64_t first = task % loads_per_head * kBlocksPerLoad;
      for (int64_t block = first; block < std::min(first + kBlocksPerLoad, keys.count()); ++block)
        held[task / loads_per_head]->load(block);
    });
    share_out(std::ssize(held) * tasks_per_head, [&](int64_t task) {
      const int64_t head = first_head + task / tasks_per_head;
      const int64_t first = task % tasks_per_head * blocks_per_task;
      std::vector<sparse::Attended> work;
      for (int64_t block = first; block < std::min(first + blocks_per_task, queries.count()); ++block)
        work.push_back({queries[block], all_keys});
      held[head - first_head]->attend(q.select(1, head), work);
      for (const sparse::Attended& attended : work) scatter(attended.outputs, attended.queries, y.select(1, head));
    });
  }
}

void BlockKernel::share_out(int64_t tasks, const std::function<void(int64_t)>& body) const {
  workers_.run(tasks, [&body](int64_t task, int) { body(task); });
}

Tensor BlockKernel::gather(const Tensor& x, sparse::Indexes rows) const {
  Tensor values = workers_.allocate({std::ssize(rows), x.size(1)}, DType::f32);
  gather_rows(x, rows, values);
  return values;
}

void BlockKernel::scatter(const Tensor& values, sparse::Indexes rows, const Tensor& y) const {
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    simd::convert(values.row(i), DType::f32, y.row(rows[i]), y.dtype(), y.size(1));
}

Tensor BlockKernel::multiply(const Tensor& a, const Tensor& b) const {
  const int64_t columns = round_up(b.size(1), simd::panel_columns());
  const Tensor panels = workers_.allocate({b.size(0), columns}, DType::f32);
  Tensor c = workers_.allocate({a.size(0), columns}, DType::f32).slice(1, 0, b.size(1));
  simd::pack_panels(b, panels.data(), DType::f32);
  simd::multiply_panels(a, panels.data(), DType::f32, c, false);
  return c;
}

std::unique_ptr<sparse::KeyBlocks> BlockKernel::hold(const Tensor& k, const Tensor& v,
                                                     const sparse::Blocks& blocks) const {
  return hold_key_blocks(workers_, arithmetic_, scale_, k, v, blocks);
}

}  // namespace mutoscope::cpu
