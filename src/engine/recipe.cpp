#include "engine/recipe.h"

#include <algorithm>
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {

void Identity::guess_from_name(bool is_guess, std::string_view fact) {
  const std::string guess = concat(fact, " is a guess from a file's name");
  if (is_guess && std::ranges::count(guesses, guess) == 0) guesses.push_back(guess);
}

Latents copy_of(const Latents& latents) {
  return {convert(latents.video, DType::f32), latents.audio ? convert(latents.audio, DType::f32) : Tensor(),
          latents.chunking};
}

void check_latents(const Tensor& latents, int64_t step, int64_t steps) {
  if (all_finite(latents)) return;
  throw Diverged(message("the latents hold NaN or infinity after step ", step + 1, " of ", steps,
                         ". The weights may be damaged, or {cfg_scale} or a LoRA's strength far too high"));
}

}  // namespace mutoscope
