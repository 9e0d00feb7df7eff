#pragma once

#include <memory>

#include "engine/recipe.h"

namespace mutoscope::h3 {

std::unique_ptr<Recipe> make_recipe(const ModelFolder& model);

}  // namespace mutoscope::h3
