#include "families/wan/defaults.h"

#include "core/text.h"

namespace mutoscope::wan {
namespace {

// These prompts are quoted from wan/configs in Wan-Video/Wan2.1 and Wan2.2, by the Alibaba Wan team (Apache-2.0).
constexpr const char* kNegativePrompt =
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质量，"
    "JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的，"
    "形态畸形的肢体，手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走";
constexpr const char* kCameraShake = "镜头晃动，";
constexpr const char* kCameraCut = "镜头切换，";

std::optional<int64_t> height_named_in(std::string_view text) {
  if (mentions(text, "480p")) return 480;
  return mentions(text, "720p") ? std::optional<int64_t>(720) : std::nullopt;
}

// Only Wan 2.1 sees images through CLIP.
bool has_clip(const Variant& variant) { return variant.transformer(Expert::high_noise).image_width > 0; }

}  // namespace

std::optional<Clue<int64_t>> trained_height_of(const Variant& variant) {
  if (!has_clip(variant)) return std::nullopt;
  const Checkpoint weights = variant.model().checkpoint("transformer");
  const Label label = Label::of(weights);
  if (const auto height = clue_in(label, height_named_in)) return height;
  return clue_in({.name = weights.name}, height_named_in);  // The name of any parent folder may give the height.
}

Request defaults_of(const Variant& variant) {
  Request defaults{
      .width = 832, .height = 480, .frames = 81, .fps = variant.default_fps(), .steps = 50, .cfg_scale = 5};
  const std::optional<Clue<int64_t>> trained_height = trained_height_of(variant);
  const bool is_for_480p = trained_height && trained_height->value == 480;
  if (variant.is_5b()) {
    defaults.width = 1280;
    defaults.height = 704;
    defaults.frames = 121;
    if (variant.is_i2v()) defaults.cfg_scale = 6;  // VideoX-Fun uses this scale for Fun Inpaint.
  } else if (variant.transformer(Expert::high_noise).width() >= Variant::kWidthOf14B && !is_for_480p) {
    defaults.width = 1280;
    defaults.height = 720;
  }
  if (variant.is_i2v() && !variant.is_flf2v() && !variant.is_5b()) defaults.steps = 40;
  if (variant.has_two_experts()) {
    defaults.steps = 40;
    defaults.cfg_scale = variant.is_i2v() ? 3.5 : 3;
    defaults.high_noise_cfg_scale = variant.is_i2v() ? 3.5 : 4;
    // Without a boundary, diffusers never switches experts.
    defaults.moe_boundary = variant.model().index()["boundary_ratio"].number_or(0);
  }
  if (const Json own = variant.own_defaults()) {
    defaults.width = own["width"].dimension();
    defaults.height = own["height"].dimension();
    defaults.frames = own["frames"].dimension();
    defaults.steps = own["steps"].dimension();
    defaults.cfg_scale = own["cfg_scale"].number();
  }
  return defaults;
}

double upstream_shift(const Variant& variant, const Request& sized) {
  // Upstream knows only 832x480 and 1280x720, and this area lies between them.
  constexpr int64_t kLargest480p = 600'000;
  if (variant.is_flf2v() || (variant.is_vace() && !variant.has_two_experts())) return 16;
  if (has_clip(variant)) return sized.width.value_or(0) * sized.height.value_or(0) <= kLargest480p ? 3 : 5;
  return variant.has_two_experts() && !variant.is_i2v() ? 12 : 5;
}

std::string negative_prompt_of(const Variant& variant) {
  if (variant.own_defaults()) return "";
  if (!has_clip(variant)) return kNegativePrompt;
  return concat(variant.is_flf2v() ? kCameraCut : kCameraShake, kNegativePrompt);
}

}  // namespace mutoscope::wan
