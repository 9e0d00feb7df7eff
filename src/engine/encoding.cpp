#include "engine/encoding.h"

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {

void release_encoder(AnyNetwork& encoder) {
  encoder.weights.release();
  encoder.weights.ops().backend().trim();
}

void check_encoded(const Tensor& latents, std::string_view encoder) {
  if (!all_finite(latents))
    throw RunError(concat("the ", encoder, "'s encoder gave NaN or infinity. Its weights may be damaged"));
}

}  // namespace mutoscope
