#include "adapters/prefixes.h"

#include <algorithm>
#include <array>
#include <initializer_list>

namespace mutoscope {
namespace {

// Where in a stack a word is surely a wrapper's name, and not the start of the model's own path.
enum class Certain : uint8_t { anywhere, in_front, nowhere };

struct Wrapper {
  std::string_view text;
  Certain certain;
  NetworkKind network = NetworkKind::transformer;
};

// Where one starts another, the longer comes first.
constexpr auto kWrappers = std::to_array<Wrapper>({
    {"diffusion_model.", Certain::anywhere},
    {"base_model.model.", Certain::anywhere},  // PEFT
    {"pipe.dit.", Certain::anywhere},          // DiffSynth-Studio
    {"pipe.unet.", Certain::anywhere},
    {"lora_unet__", Certain::anywhere},
    {"lora_unet_", Certain::anywhere},
    {"lora_transformer_", Certain::anywhere},
    {"lycoris_", Certain::anywhere},
    {"transformer_1.", Certain::anywhere, NetworkKind::high_noise},  // ai-toolkit
    {"transformer_2.", Certain::anywhere, NetworkKind::low_noise},   // and diffusers
    {"transformer_ref.", Certain::anywhere, NetworkKind::transformer_ref},
    {"dit2.", Certain::anywhere, NetworkKind::low_noise},
    {"high_noise_model.", Certain::anywhere, NetworkKind::high_noise},
    {"low_noise_model.", Certain::anywhere, NetworkKind::low_noise},
    {"transformer.", Certain::in_front},
    {"unet.", Certain::in_front},
    {"model.", Certain::in_front},
    {"module.", Certain::in_front},  // DistributedDataParallel
    {"pipe.", Certain::in_front},
    {"dit.", Certain::nowhere},
    {"base_model.", Certain::nowhere},
    {"velocity_model.", Certain::nowhere},
    {"language_model.", Certain::nowhere},
    {"connectors.", Certain::nowhere},
    {"text_embedding_projection.", Certain::nowhere},
});

// These wrap single blocks as well as whole models.
constexpr auto kInnerWrappers =
    std::to_array<std::string_view>({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"});

bool is_separator(char c) { return c == '.' || c == '_'; }

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [text](std::string_view start) { return text.starts_with(start); });
}

std::string without_inner_wrappers(std::string_view name) {
  std::string result;
  while (!name.empty()) {
    const auto* const wrapper = std::ranges::find_if(kInnerWrappers, [name](std::string_view text) {
      return name.size() > text.size() && name.starts_with(text) && is_separator(name[text.size()]);
    });
    const bool drops = wrapper != kInnerWrappers.end() && (result.empty() || is_separator(result.back()));
    if (!drops) result += name[0];
    name.remove_prefix(drops ? wrapper->size() + 1 : 1);
  }
  return result;
}

// After kohya's prefixes, a wrapper's name has lost its dots too.
const Wrapper* wrapper_at(std::string_view rest, bool is_underscored) {
  if (starts_with_any(rest, {"transformer_blocks", "transformer_1d_blocks"})) return nullptr;
  for (const Wrapper& wrapper : kWrappers) {
    if (rest.size() <= wrapper.text.size()) continue;
    const std::string_view start = rest.substr(0, wrapper.text.size());
    if (start == wrapper.text || (is_underscored && underscored(start) == underscored(wrapper.text))) return &wrapper;
  }
  return nullptr;
}

struct Stack {
  size_t certain_end = 0;
  size_t end = 0;
  NetworkKind network = NetworkKind::transformer;
};

Stack stack_of(std::string_view name) {
  Stack stack;
  bool is_underscored = false;
  while (const Wrapper* wrapper = wrapper_at(name.substr(stack.end), is_underscored)) {
    const bool certain =
        wrapper->certain == Certain::anywhere || (wrapper->certain == Certain::in_front && stack.end == 0);
    stack.end += wrapper->text.size();
    if (certain) stack.certain_end = stack.end;
    if (wrapper->network != NetworkKind::transformer) stack.network = wrapper->network;
    is_underscored = is_underscored || wrapper->text.ends_with('_');
  }
  return stack;
}

bool is_connector_path(std::string_view path) {
  const std::string flat = underscored(path);
  return starts_with_any(flat, {"video_", "audio_"}) &&
         starts_with_any(std::string_view(flat).substr(flat.find('_') + 1),
                         {"connector_", "embeddings_connector_", "text_proj_in", "aggregate_embed"});
}

}  // namespace

std::string_view name_of(NetworkKind network) {
  return std::array{
      "transformer", "transformer_ref", "high_noise", "low_noise", "connectors", "text_encoder"}[static_cast<size_t>(
      network)];
}

LayerName split_prefix(std::string_view name) {
  const std::string whole = without_inner_wrappers(name);
  const Stack stack = stack_of(whole);
  LayerName layer{whole.substr(0, stack.certain_end), whole.substr(stack.certain_end), stack.network};
  const std::string bare = whole.substr(stack.end);
  const std::string inner = text_encoder_path(bare);
  // Behind a prefix, "text_encoder" could also be a part of some other model.
  const bool is_text = stack.end == 0 ? starts_with_any(bare, {"lora_te", "text_encoder"})
                                      : inner != bare && (is_t5_path(inner) || is_gemma_path(inner));
  if (is_connector_path(inner)) {
    layer.network = NetworkKind::connectors;
    if (inner != bare) layer.path = inner;  // ComfyUI counts the projection as part of the text encoder
  } else if (is_text) {
    layer = {whole.substr(0, stack.end), bare, NetworkKind::text_encoder};
  }
  return layer;
}

std::string bare_path(std::string_view name) {
  const std::string whole = without_inner_wrappers(name);
  return whole.substr(stack_of(whole).end);
}

std::string text_encoder_path(std::string_view path) {
  if (!starts_with_any(path, {"text_encoder.", "text_encoders."})) return std::string(path);
  path.remove_prefix(path.find('.') + 1);
  if (starts_with_any(path, {"umt5xxl.", "t5xxl.", "gemma3_12b.", "qwen3vl_32b."}))
    path.remove_prefix(path.find('.') + 1);
  return bare_path(path);
}

bool is_t5_path(std::string_view path) {
  return starts_with_any(path, {"encoder.block.", "encoder.embed_tokens", "encoder.final_layer_norm", "shared"});
}

bool is_gemma_path(std::string_view path) { return starts_with_any(path, {"layers.", "embed_tokens", "norm"}); }

bool hides_dots(std::string_view prefix, std::string_view path) {
  return prefix.ends_with('_') || path.starts_with("lora_te");
}

std::string underscored(std::string_view path) {
  std::string result(path);
  std::ranges::replace(result, '.', '_');
  return result;
}

}  // namespace mutoscope
