#include "model_files/labels.h"
#include "families/wan/expert_names.h"
#include "model_files/distillation.h"
#include "model_files/expert_names.h"
#include "support.h"

namespace mutoscope {
namespace {

TEST(Labels, ANameSaysWhichExpertItIs) {
  for (const char* name :
       {"wan2.2_t2v_high_noise_14B_fp8_scaled.safetensors", "Wan2.2-T2V-A14B-HighNoise-Q8_0.gguf",
        "Wan2_2-T2V-A14B-HIGH_fp8_e4m3fn_scaled_KJ.safetensors", "Wan22_A14B_T2V_HIGH_Lightning_4steps_lora",
        "Wan2.2-I2V-A14B-high", "mix_t2vHigh-Q6_K.gguf", "ink_HIGH_style", "ink_high.safetensors",
        "low_poly_high_noise", "Wan2.2HighNoise", "wan22T2VHighNoise", "Wan22_A14BHighNoise_fp8", "wan22highnoise",
        "Wan22_HIGH_POV", "ink_HIGH_step_2000", "Wan2.2-A14B-HIGH_lowVRAM", "Wan2.2-T2V-A14B/high_noise_model"})
    EXPECT_EQ(wan::expert_named_in(name), Expert::high_noise) << name;
  for (const char* name : {"wan2.2_i2v_lightx2v_4steps_lora_v1_low_noise.safetensors", "WAN2.2t2vLOWNOISEFP8",
                           "Wan2_2-T2V-A14B-LOW-HoloCine", "high_heels_LOW_v2", "Wan2.2 T2V A14B low noise"})
    EXPECT_EQ(wan::expert_named_in(name), Expert::low_noise) << name;
  for (const char* name :
       {"", "wan2.1_t2v_14B_bf16.safetensors", "highway", "slow_noise", "low_poly", "HIGH_HEELS", "high_contrast_v2",
        "Wan_lowVRAM", "WAN_LOW_VRAM", "yellownoise", "ink_low_high_noise", "ink HIGH + LOW", "low-to-high"})
    EXPECT_EQ(wan::expert_named_in(name), std::nullopt) << name;
}

TEST(Labels, ANameSaysHowManyStepsADistillationTakes) {
  const auto steps_of = [](const char* name) { return distillation_named_in(name).value_or(Distillation{0}).steps; };
  for (const char* name :
       {"wan2.2_t2v_lightx2v_4steps_lora_v1.1_high_noise.safetensors", "Wan-4-Step.gguf",
        "lightx2v_I2V_14B_480p_cfg_step_distill_rank64_bf16", "Wan2.1-T2V-14B-StepDistill-CfgDistill",
        "wan2.2_i2v_A14b_low_noise_4step_1022", "wan2.1_step_distill", "Wan2_2-TI2V-5B-Turbo"})
    EXPECT_EQ(steps_of(name), 4) << name;
  for (const char* name :
       {"Wan21_CausVid_14B_T2V_lora_rank32", "Wan2.1_T2V_14B_FusionX_LoRA", "wan_8steps", "LTX2.3Distilled",
        "ltx23distilled_fp8", "ltx-2.3-22BDistilled", "Wan14BFusioniX", "FastWan2.2", "Wan_rCM"})
    EXPECT_EQ(steps_of(name), 8) << name;
  for (const char* name : {"wan2.2_ti2v_5B_fp16", "ink-step00004000", "ink_epoch_4_step_1200", "ink_1004steps",
                           "wan_undistilled", "running_fast_wan22", "breakfast_wan2.2_v1", "StableDiffusionXL_style",
                           "whisky_distillery", "ltx2.3_step_dance", "ltx2_3_step_dance", "LTX-2.3-Steps-v1",
                           "LtxUnDistilled", "ltx-non-distilled", "ltx-2.3-22b-dev-fp8"})
    EXPECT_EQ(steps_of(name), 0) << name;
  EXPECT_EQ(steps_of("wan_2step_lora"), 2);
  EXPECT_TRUE(distillation_named_in("texas_2step").value_or(Distillation{}).may_be_a_subject);
}

TEST(Labels, ANameThatAToolChoseTakesItsFolders) {
  EXPECT_EQ(Label::of("/home/dev/ltx.safetensors").name, "ltx.safetensors");
  EXPECT_EQ(Label::of("/a/Wan-4steps/low_noise_model.safetensors").name, "Wan-4steps/low_noise_model.safetensors");
  EXPECT_EQ(Label::of("/a/LTX-Distilled/transformer/").name, "LTX-Distilled/transformer");
  EXPECT_EQ(Label::of("/hub/models--acme--LTX-Distilled/snapshots/0123/transformer/model.safetensors").name,
            "LTX-Distilled/transformer/model.safetensors");
}

}  // namespace
}  // namespace mutoscope
