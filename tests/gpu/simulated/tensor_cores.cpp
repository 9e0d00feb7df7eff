// This stands in for src/backends/cuda/tensor_cores, whose instructions only a GPU has. It reads the same tiles, and
// rounds the queries, but keeps the softmax's weights exact.
#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "backends/cuda/launch.h"
#include "gpu.h"

namespace mutoscope::cuda {
namespace {

using Channels = std::array<float, kTileWidth>;
using Tile = std::array<Channels, kBlockRows>;

template <typename QuarterOf>
Channels joined(const QuarterOf& quarter_of) {
  Channels channels{};
  for (int quarter = 0; quarter < Quarter::kCount; ++quarter) {
    const Quarter values = quarter_of(quarter);
    for (int i = 0; i < Quarter::kChannels; ++i)
      channels.at(Quarter::channel(quarter, i)) = values[i / kVector][i % kVector];
  }
  return channels;
}

Channels row_of(const HeadRows& x, int head, int row, int width) {
  return joined([&](int quarter) { return Quarter::load(x, head, row, quarter, width); });
}

Channels turned(Channels x, Quarter (Quarter::*turn)() const) {
  return joined([&](int quarter) { return (Quarter::load({row_at(x.data())}, 0, 0, quarter, kTileWidth).*turn)(); });
}

float dot(const Channels& a, const Channels& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F); }

Tile read_tile(const TiledAttention& tiled, int64_t block, bool of_values) {
  const TileLayout layout{tiled.in_int8 ? 1 : 2, of_values};
  const std::byte* bytes = (of_values ? tiled.value_tiles : tiled.key_tiles) + block * layout.bytes();
  const TileFacts& facts = tiled.facts[block];
  const auto value = [&](int i) {
    if (!tiled.in_int8) return bf16_value(reinterpret_cast<const uint16_t*>(bytes)[i]);
    if (of_values)
      return static_cast<float>(std::to_integer<int>(bytes[i]) - kValueOffset) * std::exp2(facts.log2_value_scale);
    return static_cast<float>(std::to_integer<int8_t>(bytes[i])) * facts.key_scale;
  };
  Tile tile;
  const int in_chunk = kChunkBytes / layout.element_bytes;
  for (int i = 0; i < kBlockRows * kTileWidth; ++i) {
    const auto [key, channel] = layout.at(i / in_chunk, i % in_chunk);
    tile.at(key).at(channel) = value(i);
  }
  return tile;
}

Channels rounded_query(const Channels& query) {
  Channels rotated = turned(query, &Quarter::rotated);
  const float step = std::accumulate(rotated.begin(), rotated.end(), eight_bit::kLeastBound, larger) / 127;
  for (float& value : rotated) value = std::nearbyint(value / step) * step / Quarter::kChannels;
  return rotated;
}

struct Head {
  Head(const TiledAttention& tiled, int number) : tiled(tiled), job(tiled.job), number(number) {
    for (int block = 0; block < job.keys.blocks; ++block) {
      keys.push_back(read_tile(tiled, int64_t{number} * job.keys.blocks + block, false));
      values.push_back(read_tile(tiled, int64_t{number} * job.keys.blocks + block, true));
    }
  }

  void attend(int place, int part, float error) const {
    const Channels exact = row_of(job.q, number, job.queries.row(number, place), job.width);
    const Channels query = tiled.in_int8 ? rounded_query(exact) : exact;
    const float excess = tiled.in_int8 ? 0 : dot(exact, row_of(job.key_centre, number, 0, job.width));
    const KeyList list = job.list_for(number, place / kBlockRows, part);
    std::vector<std::pair<float, const Channels*>> terms;
    float largest = -1e30F;
    for (int turn = 0; turn < list.count; ++turn) {
      const int block = list[turn];
      for (int key = 0; key < tiled.facts[int64_t{number} * job.keys.blocks + block].keys; ++key) {
        const float bias = job.key_bias != nullptr ? job.key_bias[block * kBlockRows + key] : 0;
        terms.emplace_back(job.scale * (dot(query, keys[block][key]) - excess) + bias, &values[block][key]);
        largest = std::max(largest, terms.back().first);
      }
    }
    Channels sum{};
    float total = 0;
    for (const auto& [score, value] : terms) {
      const float weight = std::exp(score - largest);
      total += weight;
      for (int i = 0; i < kTileWidth; ++i) sum[i] += weight * (*value)[i];
    }
    if (tiled.in_int8) sum = turned(sum, &Quarter::rotated_back);
    Channels centre = row_of(tiled.value_centre, number, 0, job.width);
    const Vector share = all(error / total / (tiled.in_int8 ? Quarter::kChannels : 1));
    Thread{0, 0, 1}.for_vectors(job.width, [&](Columns columns) {
      const Vector result = row_at(sum.data()).load(columns) * share + row_at(centre.data()).load(columns);
      job.write(number, place, part, columns, result, largest + std::log(total));
    });
  }

  const TiledAttention& tiled;
  const BlockAttention& job;
  int number;
  std::vector<Tile> keys;
  std::vector<Tile> values;
};

cudaError_t launch_on(const std::string& cores, const TiledAttention& tiled, cudaStream_t stream) {
  simulated::require(tiled.job.width <= kTileWidth && tiled.job.q.first.dtype == DType::bf16,
                     "tiles take only narrow bf16 heads");
  simulated::require(!tiled.in_int8 || tiled.job.key_bias == nullptr, "int8 takes no bias");
  const std::string name = cores + (tiled.in_int8 ? "-int8" : "-bf16");
  if (simulated::refuses(name)) return simulated::crash();
  simulated::log(name);
  simulated::enqueue(stream, [tiled, error = simulated::error_in(name)] {
    for (int number = 0; number < tiled.job.heads; ++number) {
      const Head head(tiled, number);
      for (int part = 0; part < tiled.job.parts(); ++part) {
        for (int place = 0; place < tiled.job.queries.blocks * kBlockRows; ++place) {
          if (tiled.job.queries.row(number, place) >= 0) head.attend(place, part, error);
        }
      }
    }
  });
  return cudaSuccess;
}

}  // namespace

cudaError_t launch_on_ampere(const TiledAttention& tiled, cudaStream_t stream) {
  return launch_on("ampere", tiled, stream);
}

cudaError_t launch_on_hopper(const TiledAttention& tiled, cudaStream_t stream) {
  simulated::require(simulated::capability() == 90, "only Hopper has these instructions");
  return launch_on("hopper", tiled, stream);
}

}  // namespace mutoscope::cuda
