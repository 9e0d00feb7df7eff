#pragma once

#include <memory>
#include "engine/recipe.h"

namespace mutoscope::wan {

std::unique_ptr<Recipe> make_recipe(const ModelFolder& model);

}  // namespace mutoscope::wan
