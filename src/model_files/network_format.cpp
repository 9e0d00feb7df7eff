#include "model_files/network_format.h"

#include <algorithm>
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::parts {

Config inner_config(const Config& given, const char* key) {
  Config config = given.value(key, given);
  config.erase("model_type");
  return config;
}

void rename_gguf_decoder(Checkpoint& weights) {
  rename(weights, {{"^token_embd", "embed_tokens"},
                   {"^output_norm", "norm"},
                   {"^blk", "layers"},
                   {"attn_norm", "input_layernorm"},
                   {"attn_q", "self_attn.q_proj"},
                   {"attn_k", "self_attn.k_proj"},
                   {"attn_v", "self_attn.v_proj"},
                   {"attn_q_norm", "self_attn.q_norm"},
                   {"attn_k_norm", "self_attn.k_norm"},
                   {"attn_output", "self_attn.o_proj"},
                   {"ffn_gate", "mlp.gate_proj"},
                   {"ffn_up", "mlp.up_proj"},
                   {"ffn_down", "mlp.down_proj"}});
}

std::string depth_and_width(const Checkpoint& weights, const std::string& layers, const std::string& norm) {
  return concat(count_of(weights, layers), " layers, ", length_of(weights, norm, 0), " wide");
}

int64_t stated_size(const Config& config, const std::string& key) {
  const auto found = config.find(key);
  return found != config.end() && found->is_number_integer() ? std::max<int64_t>(found->get<int64_t>(), 0) : 0;
}

void copy_as(const Config& from, const std::vector<Rule>& keys, Config& to) {
  for (const auto& [old_key, new_key] : keys) {
    if (from.contains(old_key)) to[new_key] = from.at(old_key);
  }
}

void refuse_untold(const Checkpoint& checkpoint, std::string_view what, std::string_view example) {
  throw InputError(concat(checkpoint.name, ": is not of a published size, and its shapes don't tell ", what,
                          ". Give -m its diffusers folder, or --config a file such as ", example));
}

}  // namespace mutoscope::parts
