#include "text/qwen_vl.h"

#include <algorithm>
#include <ranges>

#include "core/text.h"

namespace mutoscope {
namespace {

using Place3 = std::array<int64_t, 3>;  // time, row, column

// Text advances on all three axes at once. A block spreads out over rows and columns, and the text goes on beyond both.
std::vector<Place3> places_of(int64_t tokens, std::span<const VisionBlock> blocks) {
  std::vector<Place3> places;
  int64_t next = 0;
  const auto add_text_until = [&](int64_t end) {
    for (; std::ssize(places) < end; ++next) places.push_back({next, next, next});
  };
  for (const auto& [first_token, features] : blocks) {
    add_text_until(first_token);
    const int64_t rows = features.size(1);
    const int64_t columns = features.size(2);
    for (int64_t i = 0; i < rows * columns; ++i) places.push_back({next, next + i / columns, next + i % columns});
    next += std::max(rows, columns);
  }
  add_text_until(tokens);
  return places;
}

}  // namespace

QwenVlConfig QwenVlConfig::read(const Json& whole) {
  if (const std::string type = whole["model_type"].string(); type != "qwen3_vl" && type != "qwen3_vl_text")
    whole["model_type"].refuse(concat("is ", quote(type), ", not qwen3_vl. This is another model's text encoder"));
  const Json config = whole["text_config"] ? whole["text_config"] : whole;
  QwenVlConfig result{DecoderConfig::read_dense_qwen(config), {24, 20, 20}};
  result.decoder.is_text_encoder = true;
  result.decoder.has_final_norm = false;
  const Json rope = config["rope_parameters"] ? config["rope_parameters"] : config["rope_scaling"];
  rope["mrope_interleaved"].require(true);
  for (size_t axis = 0; axis < 3 && rope["mrope_section"]; ++axis)
    result.rope_sections[axis] = rope["mrope_section"].at(axis).dimension();
  return result;
}

QwenVl::QwenVl(const QwenVlConfig& config, WeightSet& weights)
    : config_(config), ops_(weights.ops()), decoder_(config.decoder, Decoder::root_of(weights)) {
  const int64_t layers = std::ssize(config.decoder.layers);
  weights.stream(layers);
  const Scope root = Decoder::root_of(weights);
  weights.refuse_unclaimed([&](std::string_view name) {
    if (!name.starts_with((root / "layers.").name()))
      return name == (root / "norm.weight").name() || name.ends_with("lm_head.weight") ||
             name.find("visual.") != std::string::npos;
    const auto is_of = [&](int64_t layer) { return name.starts_with((root / "layers" / layer).name() + "."); };
    return std::ranges::none_of(std::views::iota(int64_t{0}, layers), is_of);
  });
}

Tensor QwenVl::encode(const TokenIds& ids, std::span<const VisionBlock> blocks,
                      const std::function<void(double)>& progress) const {
  const Tensor x = decoder_.embed(ids);
  const auto tokens_of = [&x](const VisionBlock& block) {
    return x.slice(0, block.first_token, block.first_token + block.features.size(1) * block.features.size(2));
  };
  for (const VisionBlock& block : blocks) ops_.copy(ops_.upload(block.features[0].flatten(0)), tokens_of(block));

  // The pairs take the three axes in turn, and time takes those that are left when a section runs out.
  const std::vector<Place3> places = places_of(std::ssize(ids), blocks);
  const auto position = [&](int64_t token, int64_t pair) {
    const int64_t axis = pair % 3;
    return static_cast<double>(places[token][pair / 3 < config_.rope_sections[axis] ? axis : 0]);
  };
  decoder_.run_layers(x, position, [&](int64_t layer) {
    for (const VisionBlock& block : blocks) {
      if (layer + 1 < block.features.size(0))
        ops_.add(tokens_of(block), ops_.upload(block.features[layer + 1].flatten(0)), tokens_of(block));
    }
    progress(static_cast<double>(layer + 1) / static_cast<double>(config_.decoder.layers.size()));
  });
  return ops_.download(x);
}

}  // namespace mutoscope
