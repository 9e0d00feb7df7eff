#include "engine/recipe.h"

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {

std::unique_ptr<Recipe> recipe_for(const ModelFolder& model) {
  if (model.is_magi()) return magi_recipe(model);
  const Json kind = model.index()["_class_name"];
  if (kind.string() == "WanPipeline" || kind.string() == "WanImageToVideoPipeline") return wan_recipe(model);
  if (kind.string() == "LTX2Pipeline") return ltx2_recipe(model);
  kind.refuse(concat("is ", quote(kind.string()),
                     ", not WanPipeline or LTX2Pipeline. Use a Wan or LTX-2.3 text-to-video model"));
}

void check_latents(const Tensor& latents, int64_t step, int64_t steps) {
  if (all_finite(latents)) return;
  throw RunError(concat("the latents hold NaN or infinity after step ", step + 1, " of ", steps,
                        ". The weights may be damaged, or --cfg-scale or a LoRA's strength far too high"));
}

}  // namespace mutoscope
