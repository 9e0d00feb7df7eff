#include "api/preset_changes.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "engine/media.h"
#include "model_files/needed_files.h"
#include "settings/checks.h"
#include "settings/lora_changes.h"
#include "settings/preset_file.h"

namespace mutoscope {
namespace {

void drop_replaced_parts(Options& options, const Changes& changes) {
  const bool has_new_model = changes.names.contains("model");
  const bool is_whole = !holds_weights(changes.values.options.model);
  for (const Option& option : part_options()) {
    const bool is_transformer = option.part == "transformer" || option.part == "high_noise";
    const auto replaces_it = [&](const Option& other) {
      return other.part == option.part && changes.names.contains(other.name);
    };
    if ((has_new_model && (is_whole || is_transformer)) || std::ranges::any_of(part_options(), replaces_it))
      option.path(options).clear();
  }
}

// The engine gives a video with only a width the shape of its image. The preset's own sides show which widths the model
// can make.
void keep_area(Request& request, const std::string& image, const std::stop_token& stop) {
  const auto width = within<int64_t>("the preset's width", *request.width, 1, INT32_MAX);
  const auto height = within<int64_t>("the preset's height", *request.height, 1, INT32_MAX);
  const auto [across, down] = MediaReader(0, true, stop).size_of(image);
  const int64_t unit = std::gcd(std::gcd(width, height), 64);
  const double wanted = std::sqrt(static_cast<double>(width * height) * across / down);
  request.width = std::max<int64_t>(std::llround(wanted / unit), 1) * unit;
  request.height.reset();
}

void follow_inputs(Request& request, const Changes& changes, const std::stop_token& stop) {
  const auto is_typed = [&changes](const char* name) { return changes.names.contains(name); };
  const auto leave_to_input = [&](const char* name, auto& field) {
    if (!is_typed(name)) field.reset();
  };
  if (is_typed("init_video") || is_typed("control_video")) leave_to_input("frames", request.frames);
  if (is_typed("init_video") || is_typed("control_video") || is_typed("extend")) leave_to_input("fps", request.fps);
  const bool has_image = !request.init_image.empty() || !request.end_image.empty() || !request.keyframes.empty();
  if (!has_image && (is_typed("extend") || is_typed("init_video"))) leave_to_input("image_crf", request.image_crf);
  for (const char* name : {"extend", "init_video", "control_video", "init_image", "end_image"}) {
    const std::string& path = setting_named(name).path(request);
    if (!is_typed(name) || path.empty()) continue;
    if (is_typed("width") || is_typed("height") || is_typed("extend")) {
      leave_to_input("width", request.width);
      leave_to_input("height", request.height);
    } else if (request.width && request.height) {
      keep_area(request, path, stop);
    }
    return;
  }
}

}  // namespace

Setup changed_preset(const Preset& preset, const Changes& changes, const std::stop_token& stop) {
  Setup base = preset.setup;
  drop_replaced_parts(base.options, changes);
  drop_tagged_loras(base.request.loras, changes.values.request.prompt);
  Setup setup = changed(std::move(base), changes);
  follow_inputs(setup.request, changes, stop);
  return setup;
}

void check_needs(const Preset& preset, const Request& request) {
  // A keyframe or a clip can start a video too.
  const bool has_a_start = !request.keyframes.empty() || !request.extend.empty() || !request.init_video.empty();
  for (const std::string& need : preset.needs) {
    const std::vector<std::string> names = alternatives_in(need);
    const auto is_given = [&](const std::string& name) {
      return is_set(setting_named(name), request) || (name == "init_image" && has_a_start);
    };
    if (std::ranges::any_of(names, is_given)) continue;
    Message flags;
    for (const std::string& name : names) flags = message(flags, flags.parts.empty() ? "" : " or ", mention(name));
    Message refusal = message("the preset ", preset.name, " needs ", flags);
    if (names.size() == 1) refusal = message(refusal, ": ", setting_named(names[0]).help);
    refusal.setting = names.at(0);
    throw InputError(refusal);
  }
}

Setup setup_of(const Preset& preset, const Setup& own) {
  Setup setup = changed_preset(preset, read_form(form_of(own)));
  check_needs(preset, setup.request);
  return setup;
}

}  // namespace mutoscope
