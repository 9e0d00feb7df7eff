#include "backends/cpu/amx.h"

#if defined(__x86_64__) && defined(__linux__)

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#define MUTOSCOPE_AMX __attribute__((target("amx-tile,amx-bf16,amx-int8")))

namespace mutoscope::amx {
namespace {

constexpr int64_t kBlockRows = 2 * kTileRows;
constexpr int64_t kLine = 64;
constexpr int64_t kPanelStepBytes = kPanel * kStepBytes;
// This much of a panel is 32 KiB, and stays in the first cache while all the rows pass.
constexpr int64_t kChunkSteps = 16;

// GCC's intrinsics for tiles don't tell it which memory they touch.
void order_memory(const void* address) { asm volatile("" : : "r"(address) : "memory"); }

// Tiles 0 to 3 are 2 x 2 of sums, 4 and 5 are the upper and lower rows of a, and 6 and 7 are the halves of a panel.
MUTOSCOPE_AMX void shape_tiles(int64_t rows) {
  struct alignas(64) {
    std::array<uint8_t, 16> palette{1};
    std::array<uint16_t, 16> row_bytes{};
    std::array<uint8_t, 16> rows{};
  } shapes;
  for (int tile = 0; tile < 8; ++tile) {
    shapes.row_bytes[tile] = kStepBytes;
    shapes.rows[tile] = static_cast<uint8_t>(tile < 6 ? rows : kTileRows);
  }
  order_memory(&shapes);
  _tile_loadconfig(&shapes);
  order_memory(&shapes);
}

MUTOSCOPE_AMX void release_tiles() {
  _tile_release();
  order_memory(nullptr);
}

MUTOSCOPE_AMX inline void clear_sums() {
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
}

enum class Operands : uint8_t { bf16, unsigned_by_signed, signed_by_unsigned };

MUTOSCOPE_AMX inline void add_products(Operands operands) {
  if (operands == Operands::unsigned_by_signed) {
    _tile_dpbusd(0, 4, 6);
    _tile_dpbusd(1, 4, 7);
    _tile_dpbusd(2, 5, 6);
    _tile_dpbusd(3, 5, 7);
  } else if (operands == Operands::signed_by_unsigned) {
    _tile_dpbsud(0, 4, 6);
    _tile_dpbsud(1, 4, 7);
    _tile_dpbsud(2, 5, 6);
    _tile_dpbsud(3, 5, 7);
  } else {
    _tile_dpbf16ps(0, 4, 6);
    _tile_dpbf16ps(1, 4, 7);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
}

// The rows of an upper and a lower tile. Distances are in bytes.
struct Rows {
  std::byte* upper;
  int64_t to_lower;
  int64_t stride;
};

// One panel's share of a chunk of the depth.
struct Chunk {
  const std::byte* panel;
  int64_t steps;
  Operands operands;
  bool accumulate;
  const std::byte* ahead;  // the next chunk, which is fetched from memory meanwhile
  int64_t lines_per_step;  // at this pace
};

MUTOSCOPE_AMX inline void start_sums(Rows c, bool accumulate) {
  if (accumulate) {
    _tile_loadd(0, c.upper, c.stride);
    _tile_loadd(1, c.upper + kLine, c.stride);
    _tile_loadd(2, c.upper + c.to_lower, c.stride);
    _tile_loadd(3, c.upper + c.to_lower + kLine, c.stride);
  } else {
    clear_sums();
  }
}

MUTOSCOPE_AMX inline void store_sums(Rows c) {
  _tile_stored(0, c.upper, c.stride);
  _tile_stored(1, c.upper + kLine, c.stride);
  _tile_stored(2, c.upper + c.to_lower, c.stride);
  _tile_stored(3, c.upper + c.to_lower + kLine, c.stride);
}

MUTOSCOPE_AMX inline void multiply_block(Rows a, Chunk& chunk, Rows c) {
  start_sums(c, chunk.accumulate);
  const std::byte* b = chunk.panel;
  for (int64_t step = 0; step < chunk.steps; ++step, a.upper += kStepBytes, b += kPanelStepBytes) {
    for (int64_t i = 0; i < chunk.lines_per_step; ++i, chunk.ahead += kLine) __builtin_prefetch(chunk.ahead, 0, 2);
    // Streaming keeps a from pushing the panel out of the cache.
    _tile_stream_loadd(4, a.upper, a.stride);
    _tile_loadd(6, b, 2 * kLine);
    _tile_loadd(7, b + kLine, 2 * kLine);
    _tile_stream_loadd(5, a.upper + a.to_lower, a.stride);
    add_products(chunk.operands);
  }
  store_sums(c);
}

// The block has 32 rows and 32 columns, from [row, column] of c on.
MUTOSCOPE_AMX void multiply_word_block(const WordProduct& product, int64_t row, int64_t column) {
  constexpr int64_t kColumns = WordProduct::kColumns;
  constexpr int64_t kRowBytes = kColumns * sizeof(float);
  const Rows c{reinterpret_cast<std::byte*>(product.c + row * kColumns + column), kTileRows * kRowBytes, kRowBytes};
  const int64_t a_stride = product.words * int64_t{sizeof(uint32_t)};
  order_memory(&product);
  start_sums(c, product.accumulate);
  const uint32_t* b = product.b + column;
  for (const auto& [matrix, next] : product.a) {
    const uint32_t* a = matrix + row * product.words;
    // Each of the two blocks of columns fetches half of the next matrix's rows.
    const auto* ahead = reinterpret_cast<const std::byte*>(next + (row + column / 2) * product.words);
    for (int64_t word = 0; word < product.words; word += kTileRows, b += kTileRows * kColumns) {
      for (int64_t i = 0; next != matrix && i < kTileRows; ++i, ahead += kLine) __builtin_prefetch(ahead, 0, 2);
      _tile_loadd(4, a + word, a_stride);
      _tile_loadd(6, b, kRowBytes);
      _tile_loadd(7, b + kPanel / 2, kRowBytes);
      _tile_loadd(5, a + kTileRows * product.words + word, a_stride);
      add_products(product.type == DType::i8 ? Operands::signed_by_unsigned : Operands::bf16);
    }
  }
  store_sums(c);
  order_memory(&product);
}

// The rows are a whole number of blocks. In a block of odd height, both tiles compute the middle row.
MUTOSCOPE_AMX void multiply_blocks(const Tensor& a, const std::byte* panels, const Tensor& c, bool accumulate,
                                   int64_t height) {
  const Tiles tiles(ceil_div(height, 2));
  const auto first_block_of = [height](const Tensor& x) {
    const int64_t stride = x.stride(0) * size_of(x.dtype());
    return Rows{x.data(), height / 2 * stride, stride};
  };
  const Rows first_a = first_block_of(a);
  const Rows first_c = first_block_of(c);
  const int64_t blocks = a.size(0) / height;
  const int64_t steps = ceil_div(a.size(1) * size_of(a.dtype()), kStepBytes);
  const int64_t panel_count = ceil_div(c.size(1), kPanel);
  const auto start_of = [=](int64_t panel, int64_t step) { return panels + (panel * steps + step) * kPanelStepBytes; };

  for (int64_t step = 0; step < steps; step += kChunkSteps) {
    const bool is_deepest = step + kChunkSteps >= steps;
    // A linear layer's next block of columns follows this one.
    const std::byte* after_panels = is_deepest ? start_of(panel_count, 0) : start_of(0, step + kChunkSteps);
    for (int64_t panel = 0; panel < panel_count; ++panel) {
      Chunk chunk{.panel = start_of(panel, step),
                  .steps = std::min(kChunkSteps, steps - step),
                  .operands = a.dtype() == DType::u8 ? Operands::unsigned_by_signed : Operands::bf16,
                  .accumulate = accumulate || step > 0,
                  .ahead = panel + 1 < panel_count ? start_of(panel + 1, step) : after_panels,
                  .lines_per_step = ceil_div(kPanelStepBytes / kLine, blocks)};
      Rows left = first_a;
      Rows sums = first_c;
      left.upper += step * kStepBytes;
      sums.upper += panel * kPanel * size_of(DType::f32);
      for (int64_t i = 0; i < blocks; ++i, left.upper += height * left.stride, sums.upper += height * sums.stride)
        multiply_block(left, chunk, sums);
    }
  }
}

MUTOSCOPE_AMX void spin(Operands operands, int64_t rounds) {
  // With zeros the processor reaches a clock that it can't hold on real values. As bf16, these are near 1 or -1.
  std::array<std::array<uint16_t, kTileRows * kStepBytes / 2>, 4> values{};
  std::minstd_rand random;
  for (auto& tile : values) std::ranges::generate(tile, [&] { return 0x3f00 | (random() & 0x80ff); });
  const Tiles tiles;
  _tile_loadd(4, values[0].data(), kStepBytes);
  _tile_loadd(5, values[1].data(), kStepBytes);
  _tile_loadd(6, values[2].data(), kStepBytes);
  _tile_loadd(7, values[3].data(), kStepBytes);
  for (int64_t round = 0; round < rounds; ++round) add_products(operands);
}

}  // namespace

Tiles::Tiles(int64_t rows) { shape_tiles(rows); }

Tiles::~Tiles() { release_tiles(); }

void multiply_words(const WordProduct& product) {
  for (int64_t row = 0; row < product.rows; row += kBlockRows) {
    for (int64_t column = 0; column < WordProduct::kColumns; column += kPanel)
      multiply_word_block(product, row, column);
  }
}

void multiply(const Tensor& a, const std::byte* panels, const Tensor& c, bool accumulate) {
  const int64_t rows = a.size(0);
  // What lies there might be NaN, which b's zeros would not cancel.
  if (const int64_t bytes = a.size(1) * size_of(a.dtype()); bytes % kStepBytes != 0) {
    for (int64_t row = 0; row < rows; ++row) std::memset(a.row(row) + bytes, 0, kStepBytes - bytes % kStepBytes);
  }
  const int64_t whole = rows - rows % kBlockRows;
  if (whole > 0) multiply_blocks(a.slice(0, 0, whole), panels, c, accumulate, kBlockRows);
  if (whole < rows) multiply_blocks(a.slice(0, whole, rows), panels, c.slice(0, whole, rows), accumulate, rows - whole);
}

double spin_multipliers(DType type) {
  constexpr int64_t kRounds = int64_t{1} << 18;
  spin(type == DType::i8 ? Operands::unsigned_by_signed : Operands::bf16, kRounds);
  const int64_t depth = kStepBytes / size_of(type);
  return 2.0 * static_cast<double>(kRounds * kBlockRows * kPanel * depth);
}

}  // namespace mutoscope::amx

#else

#include <stdexcept>

namespace mutoscope::amx {

Tiles::Tiles(int64_t) { throw std::logic_error("there is no AMX here"); }
Tiles::~Tiles() = default;
void multiply_words(const WordProduct&) { throw std::logic_error("there is no AMX here"); }
void multiply(const Tensor&, const std::byte*, const Tensor&, bool) { throw std::logic_error("there is no AMX here"); }
double spin_multipliers(DType) { throw std::logic_error("there is no AMX here"); }

}  // namespace mutoscope::amx

#endif
