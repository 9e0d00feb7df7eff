#include "backends/cpu/linear.h"

#include <algorithm>
#include <cstring>

#include "backends/eight_bit.h"

namespace mutoscope::cpu {
namespace {

constexpr int64_t kColumnBlock = 256;
// A task first copies its rows, and this many blocks make that cost little.
constexpr int64_t kBlocksPerTask = 6;

const Tensor& values_of(const Packed& matrix) {
  const auto* rounded = dynamic_cast<const EightBitMatrix*>(&matrix);
  return rounded != nullptr ? rounded->values : dynamic_cast<const PackedTensor&>(matrix).values;
}

// Room for a matrix [out, in], in blocks of columns.
Tensor allocate_blocks(const Workers& workers, const Multiplier& multiplier, int64_t out, int64_t in) {
  const int64_t whole_blocks = (out - 1) / kColumnBlock;
  const int64_t last_bytes = multiplier.packed_bytes(in, out - whole_blocks * kColumnBlock);
  return workers.allocate({whole_blocks * multiplier.packed_bytes(in, kColumnBlock) + last_bytes}, DType::u8);
}

// `values` is scratch for one row of codes.
void write_integers(const EncodedPart& part, int64_t row, std::span<float> values, std::span<int8_t> integers) {
  if (part.dtype == DType::i8) {
    std::memcpy(integers.data(), part.codes.row(row), values.size());
  } else {
    decode_codes(part, row, values);
    std::ranges::transform(values, integers.begin(), [](float value) { return static_cast<int8_t>(value); });
  }
  std::ranges::fill(integers.subspan(values.size()), 0);
}

// One of the matmuls that are summed into a tile.
struct Product {
  Product(const Workers& workers, const Multiplier& multiplier, int64_t row_tile, const Term& term)
      : multiplier(multiplier),
        x(term.x),
        left_sides(workers.scratch(row_tile, multiplier.operand_width(x.size(1)), multiplier.operand_type())),
        packed(values_of(*term.matrix).data()),
        block_bytes(multiplier.packed_bytes(x.size(1), kColumnBlock)) {}

  const Multiplier& multiplier;
  Tensor x;
  Tensor left_sides;  // each worker's copy of its rows
  const std::byte* packed;
  int64_t block_bytes;
};

}  // namespace

bool can_pack_directly(const Multiplier& multiplier, std::span<const PatchedRows> parts) {
  return std::ranges::all_of(parts, [&](const PatchedRows& part) {
    const bool ends_with_a_block = &part == &parts.back() || part.base.size(0) % kColumnBlock == 0;
    return ends_with_a_block && (!part.up || part.up.size(1) <= multiplier.most_rank_in_packing());
  });
}

std::unique_ptr<Packed> pack_matrix(const Workers& workers, const Multiplier& multiplier,
                                    std::span<const PatchedRows> parts, DType dtype) {
  // The weight is the matmul's right side, so all of it is transposed.
  struct Block {
    Tensor base;
    Tensor left;
    Tensor right;
  };
  std::vector<Block> blocks;
  int64_t out = 0;
  for (const auto& [base, up, down] : parts) {
    const Tensor left = up ? workers.copy_of(down.permute({1, 0}), DType::f32) : Tensor();
    for (int64_t row = 0; row < base.size(0); row += kColumnBlock) {
      const auto block_of = [row](const Tensor& matrix) {
        return matrix.slice(0, row, std::min(row + kColumnBlock, matrix.size(0))).permute({1, 0});
      };
      blocks.push_back({block_of(base), left, up ? block_of(up) : Tensor()});
    }
    out += base.size(0);
  }
  const int64_t in = parts[0].base.size(1);
  const int64_t block_bytes = multiplier.packed_bytes(in, kColumnBlock);
  const Tensor packed = allocate_blocks(workers, multiplier, out, in);
  workers.run(std::ssize(blocks), [&](int64_t index, int) {
    const auto& [base, left, right] = blocks[index];
    std::byte* target = packed.data() + index * block_bytes;
    left ? multiplier.pack_sum(base, left, right, target) : multiplier.pack(base, target);
  });
  return std::make_unique<PackedTensor>(Shape{out, in}, dtype, packed);
}

Tensor pack_integers(const Workers& workers, const StoredInt8Multiplier& multiplier,
                     std::span<const EncodedPart> parts) {
  std::vector<std::pair<const EncodedPart*, int64_t>> sources;  // of each row
  std::vector<float> factors;
  for (const EncodedPart& part : parts) {
    for (int64_t row = 0; row < part.rows(); ++row) sources.emplace_back(&part, row);
    std::ranges::copy(part.row_factors.floats(), std::back_inserter(factors));
  }
  const int64_t out = std::ssize(sources);
  const int64_t in = parts[0].codes_in_a_row();
  const int64_t depth = round_up(in, eight_bit::kBlock);
  Tensor packed = allocate_blocks(workers, multiplier, out, in);
  const Tensor gathered = workers.allocate({workers.count(), kColumnBlock, depth}, DType::i8);
  workers.run(ceil_div(out, kColumnBlock), [&](int64_t block, int worker) {
    const int64_t first = block * kColumnBlock;
    const Tensor rows = gathered[worker].slice(0, 0, std::min(kColumnBlock, out - first));
    std::vector<float> values(in);
    for (int64_t i = 0; i < rows.size(0); ++i) {
      const auto [part, row] = sources[first + i];
      write_integers(*part, row, values, {reinterpret_cast<int8_t*>(rows.row(i)), static_cast<size_t>(depth)});
    }
    multiplier.pack_stored(rows, std::span(factors).subspan(first, rows.size(0)),
                           packed.data() + block * multiplier.packed_bytes(in, kColumnBlock));
  });
  return packed;
}

void linear(const Workers& workers, const Multiplier& multiplier, int64_t row_tile, const Tensor& x,
            const Packed& matrix, const Epilogue& epilogue, const Tensor& y, const Multiplier* for_terms) {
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
  for (const Term& term : epilogue.terms)
    products.emplace_back(workers, for_terms != nullptr ? *for_terms : multiplier, row_tile, term);
  const Tensor sum_tiles = workers.scratch(row_tile, kColumnBlock, DType::f32);
  // Neighbouring tasks share their columns, so that the workers share one stream of weights from memory.
  workers.run(row_tiles * column_groups, [&](int64_t task, int worker) {
    const int64_t row = task % row_tiles * row_tile;
    const int64_t rows = std::min(row_tile, tokens - row);
    const auto left_of = [&](const Product& product) { return product.left_sides[worker].slice(0, 0, rows); };
    for (const Product& product : products)
      product.multiplier.prepare(product.x.slice(0, row, row + rows), left_of(product));
    const int64_t first_block = task / row_tiles * blocks_per_task;
    for (int64_t block = first_block; block < std::min(first_block + blocks_per_task, blocks); ++block) {
      const int64_t column = block * kColumnBlock;
      const Tensor sums = sum_tiles[worker].slice(0, 0, rows).slice(1, 0, std::min(kColumnBlock, out - column));
      for (const Product& product : products) {
        product.multiplier.multiply(left_of(product), product.packed + block * product.block_bytes, sums,
                                    &product != products.data());
      }
      simd::finish_product(sums, epilogue, y, row, column);
    }
  });
}

// [matrices, bytes], with each matrix in blocks as pack_matrix has them.
std::unique_ptr<Packed> pack_stack(const Workers& workers, const Multiplier& multiplier,
                                   std::span<const Tensor> matrices, DType dtype) {
  const int64_t out = matrices[0].size(0);
  const int64_t in = matrices[0].size(1);
  const int64_t blocks = ceil_div(out, kColumnBlock);
  const int64_t block_bytes = multiplier.packed_bytes(in, kColumnBlock);
  const int64_t last_bytes = multiplier.packed_bytes(in, out - (blocks - 1) * kColumnBlock);
  const Tensor packed = workers.allocate({std::ssize(matrices), (blocks - 1) * block_bytes + last_bytes}, DType::u8);
  workers.run(std::ssize(matrices) * blocks, [&](int64_t task, int) {
    const int64_t row = task % blocks * kColumnBlock;
    multiplier.pack(matrices[task / blocks].slice(0, row, std::min(row + kColumnBlock, out)).permute({1, 0}),
                    packed.row(task / blocks) + task % blocks * block_bytes);
  });
  return std::make_unique<PackedTensor>(Shape{std::ssize(matrices), out, in}, dtype, packed);
}

void grouped_linear(const Workers& workers, const Multiplier& multiplier, const Tensor& x, const Packed& stack,
                    Groups groups, const Epilogue& epilogue, const Tensor& y) {
  const int64_t row_tile = std::min(multiplier.row_tiles()[0], x.size(0));
  std::vector<Segment> tiles;
  for (const auto& [start, stop, matrix] : groups) {
    for (int64_t row = start; row < stop; row += row_tile)
      tiles.push_back({row, std::min(row + row_tile, stop), matrix});
  }
  const int64_t blocks = ceil_div(y.size(1), kColumnBlock);
  const Product product(workers, multiplier, row_tile, {x, &stack});
  const int64_t matrix_bytes = values_of(stack).size(1);
  const Tensor sum_tiles = workers.scratch(row_tile, kColumnBlock, DType::f32);
  workers.for_work_of(x.size(1) * y.count()).run(std::ssize(tiles) * blocks, [&](int64_t task, int worker) {
    const auto [start, stop, matrix] = tiles[task / blocks];
    const int64_t column = task % blocks * kColumnBlock;
    const Tensor left = product.left_sides[worker].slice(0, 0, stop - start);
    const Tensor sums =
        sum_tiles[worker].slice(0, 0, stop - start).slice(1, 0, std::min(kColumnBlock, y.size(1) - column));
    multiplier.prepare(x.slice(0, start, stop), left);
    multiplier.multiply(left, product.packed + matrix * matrix_bytes + task % blocks * product.block_bytes, sums,
                        false);
    simd::finish_product(sums, epilogue, y, start, column);
  });
}

}  // namespace mutoscope::cpu
