#include <algorithm>
#include <bit>

#include "backends/cuda/sparse.h"

namespace mutoscope::cuda {
namespace {

// A TreeLevel has the nodes that cover all places at one depth. Each starts on a block.
struct TreeLevel {
  int count = 0;
  int largest = 0;
  int64_t nodes_at;  // These two count words of the tree's table.
  int64_t blocks_at;
};

// All heads have a tree of the same shape. A node of one block stays as it is, and so does the conditioning.
struct Tree {
  Tree(int rows, int fixed_blocks) {
    std::vector<Node> nodes(fixed_blocks);
    for (int block = 0; block < fixed_blocks; ++block) nodes[block] = {block * kBlockRows, kBlockRows};
    nodes.push_back({fixed_blocks * kBlockRows, rows - fixed_blocks * kBlockRows});
    while (std::ranges::max(nodes, {}, &Node::count).count > kBlockRows) nodes = add_level(nodes);
  }

  // The result is the next level's nodes.
  std::vector<Node> add_level(const std::vector<Node>& nodes) {
    TreeLevel& level =
        levels.emplace_back(TreeLevel{.count = narrow_size(std::ssize(nodes)), .nodes_at = std::ssize(table)});
    std::vector<Node> children;
    std::vector<int32_t> node_of_block;
    for (int32_t index = 0; const Node& node : nodes) {
      const int blocks = consecutive(node.count).blocks;
      const int half = blocks / 2 * kBlockRows;
      table.insert(table.end(), {node.first, node.count, half});
      node_of_block.insert(node_of_block.end(), blocks, index++);
      level.largest = std::max(level.largest, node.count);
      if (half > 0) children.push_back({node.first, half});
      children.push_back({node.first + half, node.count - half});
    }
    level.blocks_at = std::ssize(table);
    table.insert(table.end(), node_of_block.begin(), node_of_block.end());
    return children;
  }

  std::vector<TreeLevel> levels;
  std::vector<int32_t> table;
};

// Two keys are alike if the queries score them alike, and the reverse. So a row's features are its scores with a few
// evenly spaced rows of the other side, less their mean. Both tensors are [heads, rows, width].
Tensor features_of(const SparseTools& tools, const Tensor& x, const Tensor& other) {
  const int64_t spacing = other.size(1) / kFeatures;
  const Tensor judges =
      other.slice(1, 0, spacing * kFeatures).unflatten(1, {kFeatures, spacing}).select(2, spacing / 2);
  const Tensor minus_mean =
      tools.attention.pooled(head_rows_of(judges), x.size(0), x.size(2), consecutive(kFeatures), kBlockRows, -1);
  const Tensor centred = tools.products.aligned_rows(judges.shape(), x.dtype());
  tools.kernels.combine(judges, {.residual = minus_mean.broadcast(judges.shape())}, centred);
  Tensor scores = tools.device.allocate({x.size(0), x.size(1), kFeatures}, x.dtype());
  tools.products.multiply({x, centred, scores});
  return x.dtype() == DType::bf16 ? scores : tools.kernels.contiguous(scores, DType::bf16);
}

}  // namespace

Tensor regrouped(const SparseTools& tools, const Tensor& x, const Tensor& other, int64_t fixed_blocks) {
  const RowOrder plain = consecutive(x.size(0));
  const int places = plain.blocks * kBlockRows;
  const Tree tree(plain.count, narrow_size(fixed_blocks));
  const Tensor table = tools.transfers.upload_integers(tree.table);
  std::vector<int32_t> in_order = sparse::indexes_below(plain.count);
  in_order.resize(places, -1);
  const Tensor first_order = tools.transfers.upload_integers(in_order);

  // The levels take turns at reading one of these and writing the other, and the last level writes the first.
  const std::array<Tensor, 2> orders{tools.device.allocate({x.size(1), places}, DType::i32),
                                     tools.device.allocate({x.size(1), places}, DType::i32)};
  for (const Tensor& order : orders) {
    for (int64_t head = 0; head < x.size(1); ++head) tools.device.copy_bytes(first_order, order[head]);
  }
  const int64_t bytes_per_head = int64_t{places} * kFeatures * (size_of(x.dtype()) + size_of(DType::bf16));
  for (const Span& heads : tools.attention.batches_of(x.size(1), bytes_per_head)) {
    const Tensor features = features_of(tools, by_head(x, heads), by_head(other, heads));
    const Tensor directions = tools.device.allocate({heads.count, plain.blocks, Level::kPitch}, DType::f32);
    const Tensor positions = tools.device.allocate({heads.count, places}, DType::bf16);
    for (size_t left = tree.levels.size(); const TreeLevel& own : tree.levels) {
      const Level level{head_rows_of(features),
                        reinterpret_cast<const Node*>(data_of<int32_t>(table) + own.nodes_at),
                        own.count,
                        places,
                        data_of<int32_t>(orders[left % 2][heads.start]),
                        data_of<float>(directions),
                        data_of<uint16_t>(positions)};
      const int64_t nodes = heads.count * own.count;
      const int64_t threads = std::clamp<int64_t>(std::bit_floor(own.largest / 16U), 8, kMostThreads);
      tools.kernels.run(DirectionKernel{level}, nodes, kFeatures, DirectionKernel::kStageFloats);
      tools.kernels.run(PositionKernel{level, data_of<int32_t>(table) + own.blocks_at}, heads.count * places, 1);
      tools.kernels.run(HalveKernel{level, data_of<int32_t>(orders[--left % 2][heads.start])}, nodes, threads,
                        HalveKernel::stage_floats(threads));
    }
  }
  return orders[0];
}

}  // namespace mutoscope::cuda
