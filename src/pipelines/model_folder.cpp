#include "pipelines/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "mutoscope/error.h"
#include "pipelines/demo.h"

namespace mutoscope {
namespace {

constexpr std::string_view kIndex = "model_index.json";

Folder find_folder(const std::string& model) {
  if (model == "demo") return {model, demo_files()};
  Folder folder(model);
  if (folder.has(kIndex)) return folder;

  std::error_code error;
  if (std::filesystem::is_directory(model, error)) {
    throw InputError(
        concat(model, ": has no ", kIndex, ". -m needs the top of a diffusers folder, which holds that file"));
  }
  if (std::filesystem::exists(model, error)) {
    const File file = File::open(model);
    file.refuse_failed_download();
    file.refuse(concat("is a single file. -m needs a diffusers folder, which holds ", kIndex));
  }
  const bool like_hub_id = std::ranges::count(model, '/') == 1 && !model.starts_with('/') && !model.starts_with('.');
  throw InputError(concat(model.empty() ? "-m ''" : model, ": no such folder. ",
                          like_hub_id ? concat("If it is on Hugging Face, get it with `hf download ", model,
                                               " --local-dir FOLDER` and pass that folder")
                                      : "-m needs a diffusers folder, or demo"));
}

}  // namespace

ModelFolder::ModelFolder(const std::string& model)
    : folder_(find_folder(model)),
      index_(Json::parse(folder_.open(kIndex))),
      has_two_experts_(index_["transformer_2"] && index_["transformer_2"].at(1)) {
  if (const std::string kind = index_["_class_name"].string(); kind != "WanPipeline") {
    index_["_class_name"].refuse(concat("is ", quote(kind), ", not WanPipeline. Use a Wan text-to-video model"));
  }
}

std::string ModelFolder::transformer_name(Expert expert) const {
  return has_two_experts_ && expert == Expert::low_noise ? "transformer_2" : "transformer";
}

wan::TransformerConfig ModelFolder::transformer(Expert expert) const {
  return wan::TransformerConfig::read(Json::parse((folder_ / transformer_name(expert)).open("config.json")));
}

wan::VaeConfig ModelFolder::vae() const {
  return wan::VaeConfig::read(Json::parse((folder_ / "vae").open("config.json")));
}

T5Config ModelFolder::text_encoder() const {
  return T5Config::read(Json::parse((folder_ / "text_encoder").open("config.json")));
}

SchedulerConfig ModelFolder::scheduler() const {
  return SchedulerConfig::read(Json::parse((folder_ / "scheduler").open("scheduler_config.json")));
}

ModelFolder::Strides ModelFolder::strides() const {
  if (!(folder_ / "vae").has("config.json")) return {.space = is_ti2v() ? 16 : 8, .time = 4};
  const wan::VaeConfig config = vae();
  return {.space = config.space_stride(), .time = config.time_stride()};
}

double ModelFolder::default_fps() const { return is_ti2v() ? 24 : 16; }

// A diffusers folder doesn't record these. They are the makers', and the demo's are in its index.
Request ModelFolder::defaults() const {
  constexpr int64_t kWidthOf14B = 5120;
  Request defaults{.width = 832, .height = 480, .frames = 81, .fps = default_fps(), .steps = 50, .cfg_scale = 5};
  if (is_ti2v()) {
    defaults.width = 1280;
    defaults.height = 704;
    defaults.frames = 121;
  } else if (transformer(Expert::high_noise).width() >= kWidthOf14B) {
    defaults.width = 1280;
    defaults.height = 720;
  }
  if (has_two_experts_) {
    defaults.steps = 40;
    defaults.cfg_scale = 3;
    defaults.high_noise_cfg_scale = 4;
    // With no boundary diffusers never changes over.
    defaults.moe_boundary = index_["boundary_ratio"].number_or(0);
  }
  if (const Json own = index_["_defaults"]) {
    defaults.width = own["width"].dimension();
    defaults.height = own["height"].dimension();
    defaults.frames = own["frames"].dimension();
    defaults.steps = own["steps"].dimension();
    defaults.cfg_scale = own["cfg_scale"].number();
  }
  return defaults;
}

std::vector<std::string> ModelFolder::files() const {
  std::vector<std::string> paths;
  for (const char* part : {"transformer", "transformer_2", "text_encoder", "vae"}) {
    for (const std::string& name : (folder_ / part).list()) paths.push_back((folder_ / part / name).path());
  }
  return paths;
}

bool ModelFolder::is_ti2v() const { return index_["expand_timesteps"].boolean_or(false); }

}  // namespace mutoscope
