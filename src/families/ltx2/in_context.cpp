#include "families/ltx2/in_context.h"

#include <algorithm>
#include <charconv>

#include "core/text.h"

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kLargestDownscale = 16;

int64_t downscale_of(const LabelledLora& lora) {
  const auto& [space, time] = lora.reference_factors.value();
  if (time != "1") {
    throw LoraMismatch(concat(lora.name, ": has a reference_temporal_scale_factor of ", quote(time),
                              ", but only 1 is supported. Use an IC-LoRA that reads every frame"));
  }
  int64_t factor = 0;
  const char* end = space.data() + space.size();
  if (std::from_chars(space.data(), end, factor).ptr != end || factor < 1 || factor > kLargestDownscale) {
    throw LoraMismatch(concat(lora.name, ": has a reference_downscale_factor of ", quote(space),
                              ", which must be a whole number from 1 to ", kLargestDownscale,
                              ". Correct its metadata"));
  }
  return factor;
}

}  // namespace

int64_t reference_downscale(const Request& request, std::span<const LabelledLora> loras, const NoteSink& note) {
  const LabelledLora* stating = nullptr;
  bool has_candidate = false;
  for (const LabelledLora& lora : loras) {
    if (lora.binding.stages == Stages::second || lora.highest_strength() == 0) continue;
    has_candidate = has_candidate || !lora.distillation || lora.reference_factors;
    if (!lora.reference_factors) continue;
    if (request.ref_videos.empty()) {
      note(message(lora.name, " is an IC-LoRA, which follows a clip. Give one with {ref_videos}"));
      continue;
    }
    if (stating != nullptr && downscale_of(*stating) != downscale_of(lora)) {
      throw LoraMismatch(concat(stating->name, " and ", lora.name, " read references that are ", downscale_of(*stating),
                                " and ", downscale_of(lora), " times smaller than the video. Use one of the two"));
    }
    stating = &lora;
  }
  if (stating != nullptr) return downscale_of(*stating);
  if (request.ref_videos.empty()) return 1;
  if (!has_candidate) {
    note(message("the model follows {ref_videos} only with an IC-LoRA, and there is none. Give one with {loras}"));
  } else if (!request.upsampler.empty()) {
    note(message(
        "no LoRA's metadata marks it as an IC-LoRA, so it stays on in the second stage, which has no {ref_videos}"));
  }
  return 1;
}

}  // namespace mutoscope::ltx2
