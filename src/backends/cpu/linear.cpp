#include "backends/cpu/linear.h"

#include <algorithm>

namespace mutoscope::cpu {
namespace {

constexpr int64_t kColumnBlock = 256;
// A task first copies its rows, and this many blocks make that cost little.
constexpr int64_t kBlocksPerTask = 6;
// Below this many multiply-adds, waking the other workers costs more than they save.
constexpr int64_t kLeastSharedWork = int64_t{1} << 19;

// One of the products that are summed into a tile.
struct Product {
  Product(const Workers& workers, const Multiplier& multiplier, int64_t row_tile, const Term& term)
      : x(term.x),
        left_sides(workers.scratch(row_tile, x.size(1), multiplier.operand_type())),
        packed(dynamic_cast<const PackedTensor&>(*term.matrix).values.data()),
        block_bytes(multiplier.packed_bytes(x.size(1), kColumnBlock)) {}

  Tensor x;
  Tensor left_sides;  // each worker's copy of its rows
  const std::byte* packed;
  int64_t block_bytes;
};

}  // namespace

std::unique_ptr<Packed> pack_matrix(const Workers& workers, const Multiplier& multiplier, const Tensor& host,
                                    DType dtype) {
  const int64_t out = host.size(0);
  const int64_t in = host.size(1);
  const int64_t blocks = ceil_div(out, kColumnBlock);
  const int64_t block_bytes = multiplier.packed_bytes(in, kColumnBlock);
  const int64_t last_bytes = multiplier.packed_bytes(in, out - (blocks - 1) * kColumnBlock);
  const Tensor packed = workers.allocate({(blocks - 1) * block_bytes + last_bytes}, DType::u8);
  workers.run(blocks, [&](int64_t block, int) {
    const Tensor rows = host.slice(0, block * kColumnBlock, std::min((block + 1) * kColumnBlock, out));
    multiplier.pack(rows.permute({1, 0}), packed.data() + block * block_bytes);
  });
  return std::make_unique<PackedTensor>(host.shape(), dtype, packed);
}

void linear(const Workers& workers, const Multiplier& multiplier, int64_t row_tile, const Tensor& x,
            const Packed& matrix, const Epilogue& epilogue, const Tensor& y) {
  const int64_t tokens = x.size(0);
  const int64_t in = x.size(1);
  const int64_t out = y.size(1);
  const int64_t blocks = ceil_div(out, kColumnBlock);

  // Tasks shrink, first in columns and then in rows, until every worker has some.
  const int64_t wanted_tasks = tokens * in * out < kLeastSharedWork ? 1 : 2 * workers.count();
  const int64_t blocks_per_task =
      std::clamp<int64_t>(blocks * ceil_div(tokens, row_tile) / wanted_tasks, 1, kBlocksPerTask);
  const int64_t column_groups = ceil_div(blocks, blocks_per_task);
  row_tile = std::min(row_tile, round_up(ceil_div(tokens, ceil_div(wanted_tasks, column_groups)), 24));
  const int64_t row_tiles = ceil_div(tokens, row_tile);

  std::vector<Product> products{{workers, multiplier, row_tile, {x, &matrix}}};
  for (const Term& term : epilogue.terms) products.emplace_back(workers, multiplier, row_tile, term);
  const Tensor sum_tiles = workers.scratch(row_tile, kColumnBlock, DType::f32);
  // Neighbouring tasks share their columns, so that the workers share one stream of weights from memory.
  workers.run(row_tiles * column_groups, [&](int64_t task, int worker) {
    const int64_t row = task % row_tiles * row_tile;
    const int64_t rows = std::min(row_tile, tokens - row);
    const auto left_of = [&](const Product& product) { return product.left_sides[worker].slice(0, 0, rows); };
    for (const Product& product : products)
      simd::copy(product.x.slice(0, row, row + rows), left_of(product), {0, rows});
    const int64_t first_block = task / row_tiles * blocks_per_task;
    for (int64_t block = first_block; block < std::min(first_block + blocks_per_task, blocks); ++block) {
      const int64_t column = block * kColumnBlock;
      const Tensor sums = sum_tiles[worker].slice(0, 0, rows).slice(1, 0, std::min(kColumnBlock, out - column));
      for (const Product& product : products) {
        multiplier.multiply(left_of(product), product.packed + block * product.block_bytes, sums,
                            &product != products.data());
      }
      simd::finish_product(sums, epilogue, y, row, column);
    }
  });
}

}  // namespace mutoscope::cpu
