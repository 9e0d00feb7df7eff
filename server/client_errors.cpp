#include "client_errors.h"

#include <algorithm>
#include <filesystem>

#include "settings/part_fields.h"
#include "settings/record.h"
#include "video.h"

namespace mutoscope::server {
namespace {

// The flags that are not just their field's name with hyphens.
constexpr auto kFieldsByFlag = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"-W", "width"},
    {"-H", "height"},
    {"-i", "input_reference"},
    {"--end-img", "end_image"},
    {"--video-frames", "frames"},
    {"--prompt-at", "prompt_changes"},
    {"--lora", "loras"},
    {"--high-noise-lora", "experts high_noise in loras"},
    {"--low-noise-lora", "experts low_noise in loras"},
    {"--stage-two-lora", "stage 2 in loras"},
    {"--lora-at", "from_frame in loras"},
});

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

// A flag of the server itself stays as it is.
std::string field_for(const std::string& flag) {
  for (const auto& [own_flag, field] : kFieldsByFlag) {
    if (flag == own_flag) return std::string(field);
  }
  std::string field = flag.substr(std::min<size_t>(2, flag.size()));
  std::ranges::replace(field, '-', '_');
  return flag.starts_with("--") && is_a_setting(field) && field != "upsampler" ? field : flag;
}

void replace_flags(std::string& message) {
  for (size_t at = message.find('-'); at != std::string::npos; at = message.find('-', at + 1)) {
    if (at > 0 && message[at - 1] != ' ') continue;
    const std::string flag = message.substr(at, message.find_first_of(" ,.;:", at) - at);
    message.replace(at, flag.size(), field_for(flag));
  }
}

}  // namespace

std::string for_clients(std::string message, const Config& config, const std::string& job_folder) {
  namespace fs = std::filesystem;
  // The operator's log says where they are.
  message.resize(std::min(message.find(". The latents "), message.size()));
  replace_all(message, job_folder + "/init_image", "input_reference");
  replace_all(message, job_folder + "/", "");
  std::error_code error;
  if (!config.lora_folder.empty()) replace_all(message, (fs::canonical(config.lora_folder, error) / "").string(), "");
  std::vector paths{config.options.model, config.upsampler};
  for (const PartField& field : kPartFields) paths.push_back(config.options.*field.path);
  for (const std::string& path : paths) {
    const std::string above = (fs::path(path) / "").parent_path().parent_path();
    if (above.size() > 1) replace_all(message, above + "/", "");
  }
  if (const size_t end = message.find("/ffmpeg "); end != std::string::npos) {
    const size_t start = message.rfind(' ', end) + 1;
    message.erase(start, end + 1 - start);
  }
  replace_all(message, "-W (width)", "width");
  replace_all(message, "-H (height)", "height");
  replace_flags(message);
  return message;
}

}  // namespace mutoscope::server
