// Few machines have AMX, so its kernels are compiled here once more, on tiles that plain code imitates.
#if defined(__x86_64__) && defined(__linux__)

#include <immintrin.h>

#include <array>
#include <bit>
#include <cstring>
#include <random>

#include "support.h"

namespace imitation {
namespace {

struct Tile {
  int rows = 0;
  std::array<std::array<uint32_t, 16>, 16> words{};
};

std::array<Tile, 8>& tiles() {
  static std::array<Tile, 8> all;
  return all;
}

// Bytes 16 on have each tile's bytes in a row, and bytes 48 on its rows.
void configure(const void* shapes) {
  const auto* bytes = static_cast<const uint8_t*>(shapes);
  ASSERT_EQ(bytes[0], 1);
  for (size_t i = 0; i < 8; ++i) {
    ASSERT_EQ(bytes[16 + 2 * i], 64);
    tiles()[i] = {bytes[48 + i]};
  }
}

void load(int tile, const void* start, int64_t stride) {
  ASSERT_GT(tiles()[tile].rows, 0);
  for (int row = 0; row < tiles()[tile].rows; ++row)
    std::memcpy(tiles()[tile].words[row].data(), static_cast<const std::byte*>(start) + row * stride, 64);
}

void store(int tile, void* start, int64_t stride) {
  for (int row = 0; row < tiles()[tile].rows; ++row)
    std::memcpy(static_cast<std::byte*>(start) + row * stride, tiles()[tile].words[row].data(), 64);
}

uint32_t add_pairs(uint32_t sum, uint32_t a, uint32_t b) {
  const auto value = [](uint32_t bits) { return std::bit_cast<float>(bits); };
  return std::bit_cast<uint32_t>(value(sum) + value(a << 16) * value(b << 16) +
                                 value(a & 0xffff0000) * value(b & 0xffff0000));
}

template <typename A, typename B>
uint32_t add_quads(uint32_t sum, uint32_t a, uint32_t b) {
  for (int shift = 0; shift < 32; shift += 8) sum += static_cast<A>(a >> shift) * static_cast<B>(b >> shift);
  return sum;
}

void multiply(int c, int a, int b, uint32_t (*add)(uint32_t, uint32_t, uint32_t)) {
  ASSERT_EQ(tiles()[c].rows, tiles()[a].rows);
  ASSERT_EQ(tiles()[b].rows, 16);
  for (int row = 0; row < tiles()[c].rows; ++row) {
    for (int column = 0; column < 16; ++column) {
      uint32_t& sum = tiles()[c].words[row][column];
      for (int k = 0; k < 16; ++k) sum = add(sum, tiles()[a].words[row][k], tiles()[b].words[k][column]);
    }
  }
}

}  // namespace
}  // namespace imitation

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-suspicious-include, readability-identifier-naming)
#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbf16ps
#undef _tile_dpbusd
#undef _tile_dpbsud
#define _tile_loadconfig imitation::configure
#define _tile_release() imitation::tiles().fill({})
#define _tile_loadd imitation::load
#define _tile_stream_loadd imitation::load
#define _tile_stored imitation::store
#define _tile_zero(tile) imitation::tiles()[tile].words.fill({})
#define _tile_dpbf16ps(c, a, b) imitation::multiply(c, a, b, imitation::add_pairs)
#define _tile_dpbusd(c, a, b) imitation::multiply(c, a, b, imitation::add_quads<uint8_t, int8_t>)
#define _tile_dpbsud(c, a, b) imitation::multiply(c, a, b, imitation::add_quads<int8_t, uint8_t>)
#define amx imitated_amx
#include "backends/cpu/amx.cpp"
#undef amx
// NOLINTEND(bugprone-reserved-identifier, bugprone-suspicious-include, readability-identifier-naming)

namespace mutoscope {
namespace {

// Small whole numbers make every sum exact in both types.
Tensor small_numbers(const Shape& shape, DType type, bool is_signed, std::mt19937& random) {
  Tensor words = Tensor::empty(shape, DType::i32);
  for (int64_t i = 0; i < words.bytes(); i += size_of(type)) {
    const int value = static_cast<int>(random() % 60) + (is_signed ? -30 : 150);
    const uint32_t bits = type == DType::i8 ? value : std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
    std::memcpy(words.data() + i, &bits, size_of(type));
  }
  return words;
}

std::span<uint32_t> words_of(const Tensor& x) {
  return {reinterpret_cast<uint32_t*>(x.data()), static_cast<size_t>(x.count())};
}

TEST(ImitatedAmx, AttentionsProductsAreThoseOfPlainSums) {
  std::mt19937 random(1);
  for (const DType type : {DType::bf16, DType::i8}) {
    const auto add = type == DType::i8 ? imitation::add_quads<int8_t, uint8_t> : imitation::add_pairs;
    for (const auto& [matrices, rows, words] : {std::array<int64_t, 3>{1, 64, 48}, {3, 96, 16}, {2, 32, 32}}) {
      const Tensor a = small_numbers({matrices, rows, words}, type, true, random);
      const Tensor b = small_numbers({matrices * words, 64}, type, false, random);
      std::vector<uint32_t> expected(rows * 64);
      for (int64_t i = 0; i < rows * 64; ++i) {
        for (int64_t k = 0; k < 2 * matrices * words; ++k) {
          const int64_t word = k / 2;
          expected[i] = add(expected[i], words_of(a)[(word / words * rows + i / 64) * words + word % words],
                            words_of(b)[word * 64 + i % 64]);
        }
      }
      std::vector<WordProduct::Left> lefts(matrices);
      for (int64_t i = 0; i < matrices; ++i) lefts[i] = {words_of(a[i]).data(), words_of(a).data()};
      const Tensor c = small_numbers({rows, 64}, type, true, random);
      const imitated_amx::Tiles tiles;
      for (const bool accumulate : {false, true}) {
        imitated_amx::multiply_words(
            {type, lefts, rows, words, words_of(b).data(), reinterpret_cast<float*>(c.data()), accumulate});
      }
      EXPECT_TRUE(std::ranges::equal(words_of(c), expected)) << name_of(type) << ", " << rows;
    }
  }
}

TEST(ImitatedAmx, ALinearLayersProductsAreThoseOfPlainSums) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kWords = 32;
  std::mt19937 random(2);
  for (const DType type : {DType::bf16, DType::i8}) {
    const auto add = type == DType::i8 ? imitation::add_quads<uint8_t, int8_t> : imitation::add_pairs;
    const Tensor words = small_numbers({kRows, kWords}, type, false, random);
    const Tensor a = Tensor::empty({kRows, 4 * kWords / size_of(type)}, type == DType::i8 ? DType::u8 : type);
    std::memcpy(a.data(), words.data(), a.bytes());
    const Tensor panels = small_numbers({2, kWords, 32}, type, true, random);
    std::vector<uint32_t> expected(kRows * 64);
    for (int64_t i = 0; i < kRows * 64; ++i) {
      for (int64_t k = 0; k < kWords; ++k) {
        expected[i] = add(expected[i], words_of(words)[i / 64 * kWords + k],
                          words_of(panels)[(i % 64 / 32 * kWords + k) * 32 + i % 32]);
      }
    }
    const Tensor c = Tensor::empty({kRows, 64});
    imitated_amx::multiply(a, panels.data(), c, false);
    EXPECT_TRUE(std::ranges::equal(words_of(c), expected)) << name_of(type);
  }
}

}  // namespace
}  // namespace mutoscope

#endif
