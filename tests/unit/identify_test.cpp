#include "families/registry.h"
#include "model_files/describe.h"
#include "support.h"

namespace mutoscope {
namespace {

testing::AssertionResult says(const std::string& path, const std::vector<std::string>& phrases) {
  const std::string description = describe_model(path, all_families());
  for (const std::string& phrase : phrases) {
    if (description.find(phrase) == std::string::npos)
      return testing::AssertionFailure() << description << "lacks " << phrase;
  }
  return testing::AssertionSuccess();
}

TEST(Identify, NamesAFileWithItsSizesAndItsFlag) {
  EXPECT_TRUE(says(test_path("cases/causal_wan/model.pt"), {"T2V transformer: 2 layers, 64 wide, 16 latent channels; ",
                                                            "K parameters in f32", "--diffusion-model"}));
  EXPECT_TRUE(says(test_path("cases/wan/ti2v/vae"), {"the Wan 2.2 VAE: 48 latent channels", "It goes to --vae.\n"}));
  EXPECT_TRUE(says(test_path("cases/wan/t2v_odd_heads/text_encoder/model.safetensors.index.json"),
                   {"a umT5 text encoder: 2 layers, 24 wide", "in bf16", "--t5xxl"}));
  EXPECT_TRUE(says(test_path("cases/ltx2_options/upsampler"), {"latent upsampler", "--upsampler"}));
  EXPECT_TRUE(says(test_path("cases/magi/base"), {"a MAGI-1 transformer", " layers"}));
  EXPECT_TRUE(says(test_path("cases/wan_lora/kohya.safetensors"), {"a LoRA", "LoRA, of rank up to", "--lora"}));
  EXPECT_TRUE(says(test_path("cases/wan/t2v/tokenizer"), {"--tokenizer"}));
  EXPECT_TRUE(says(test_path("data/noise.safetensors"), {"no part of Wan"}));
  EXPECT_TRUE(is_refused([] { describe_model("nowhere", all_families()); }, "nowhere"));
}

TEST(Identify, ListsAFoldersParts) {
  EXPECT_TRUE(says("demo", {"'WanPipeline'", "VAE: 8 latent channels", "tokenizer: a tokenizer", "It goes to -m.\n"}));
  EXPECT_TRUE(says(test_path("cases/ltx2/dev"), {"an LTX-2.3 transformer: 3 layers, 64 wide for video and 32 for audio",
                                                 "text connectors", "text projection", "video VAE", "audio VAE",
                                                 "vocoder", "a Gemma 3 text encoder: 3 layers, 32 wide"}));
  EXPECT_TRUE(says(test_path("cases/wan/incomplete"), {"00002-of-00003", "the Wan 2.1 VAE"}));
}

TEST(Identify, TakesNeitherH3ForLtxNorItsEncoderForARewriter) {
  const TemporaryFolder folder;
  const Tensor any = load_tensors(test_path("data/noise.safetensors")).begin()->second;
  const Tensors h3{{"audio_proj_in.weight", any}, {"token_refiner.final_norm.weight", any}};
  EXPECT_TRUE(says(folder.write("h3.safetensors", serialize(h3)), {"MiniMax-H3"}));
  const Tensors qwen{{"model.language_model.layers.0.self_attn.q_norm.weight", any},
                     {"model.language_model.layers.0.input_layernorm.weight", any}};
  EXPECT_TRUE(says(folder.write("qwen.safetensors", serialize(qwen)), {"Qwen3-VL"}));
}

TEST(Identify, KnowsQwenAndAnEmbeddedTokenizer) {
  const TemporaryFolder folder;
  const Tensor any = load_tensors(test_path("data/noise.safetensors")).begin()->second;
  Tensors qwen{{"model.layers.0.self_attn.q_norm.weight", any}};
  EXPECT_TRUE(
      says(folder.write("dense.safetensors", serialize(qwen)), {"a Qwen3 language model: 1 layers", "--rewriter"}));
  qwen["model.layers.0.mlp.gate.weight"] = any;
  EXPECT_TRUE(says(folder.write("moe.safetensors", serialize(qwen)), {"Qwen3-MoE"}));
  const Tensors t5 = load_tensors(test_path("cases/wan/t2v/text_encoder/model.safetensors"));
  EXPECT_TRUE(
      says(folder.write("t5.safetensors", serialize(t5, {{"tokenizer.ggml.model", "t5"}})), {"  a tokenizer\n"}));
}

}  // namespace
}  // namespace mutoscope
