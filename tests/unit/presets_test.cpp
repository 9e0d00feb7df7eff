// Presets and the models folder in the public API. tests/cli has the rest.
#include "mutoscope/presets.h"

#include <algorithm>
#include <filesystem>

#include "support.h"

namespace mutoscope {
namespace {

TEST(Presets, OwnFieldsGoOnTopAndNeedsAreChecked) {
  const auto setup = setup_of(find_preset("wan2.2-t2v-turbo"), {.request = {.prompt = "a fox", .steps = 6}});
  EXPECT_EQ(setup.request.steps, 6);
  EXPECT_EQ(setup.request.flow_shift, 5);
  EXPECT_EQ(setup.request.loras.size(), 2);
  EXPECT_EQ(std::ranges::count(presets(), "wan2.2-i2v", &Preset::name), 1);
  EXPECT_TRUE(is_refused([] { setup_of(find_preset("wan2.2-i2v"), {}); }, "needs -i"));
}

TEST(Presets, APipelineFindsItsPartsAndLorasInTheModelsFolder) {
  namespace fs = std::filesystem;
  const TemporaryFolder comfy;
  const fs::path top = comfy.path();
  fs::create_directories(top / "loras/shapes");
  fs::create_directories(top / "vae");
  fs::copy(test_path("../models/loras/grow.safetensors"), top / "loras/shapes");
  fs::copy(test_path("../models/demo/vae/diffusion_pytorch_model.safetensors"), top / "vae/toy.safetensors");
  const Options options{.backend = "reference", .vae = "toy.safetensors", .models_dir = top};
  const Request request{.prompt = "a circle<lora:grow:0.5>", .loras = {{.path = "grow.safetensors"}}};

  Pipeline pipeline(options);
  EXPECT_EQ(pipeline.plan(request).settings.loras.size(), 2);
  EXPECT_EQ(plan_once(options, request).settings.loras.size(), 2);
  EXPECT_FALSE(pipeline.add_adapter("grow").weights.empty());
  EXPECT_TRUE(is_refused([&] { pipeline.add_adapter("grwo"); }, "is not in the working folder, nor in loras"));
}

}  // namespace
}  // namespace mutoscope
