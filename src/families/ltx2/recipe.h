#pragma once

#include <memory>
#include "engine/recipe.h"

namespace mutoscope::ltx2 {

std::unique_ptr<Recipe> make_recipe(const ModelFolder& model);

}  // namespace mutoscope::ltx2
