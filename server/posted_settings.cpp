#include "posted_settings.h"

#include <charconv>

#include "core/text.h"
#include "job_limits.h"
#include "model_names.h"
#include "refusal.h"
#include "settings/json_settings.h"

namespace mutoscope::server {
namespace {

void read_size(const std::string& size, Request& request) {
  int64_t width = 0;
  int64_t height = 0;
  const char* end = size.data() + size.size();
  const char* times = std::from_chars(size.data(), end, width).ptr;
  if (times == end || *times != 'x' || std::from_chars(times + 1, end, height).ptr != end || width < 1 || height < 1)
    refuse_field("size", concat("size ", quote(size), " is not a width and a height such as 1280x720"));
  if (request.width.value_or(width) != width || request.height.value_or(height) != height)
    refuse_field("size", "size disagrees with width or height. Give the one or the others");
  request.width = width;
  request.height = height;
}

std::vector<Lora> listed_loras(const ordered_json& value, const Config& config, const AdapterList& list) {
  std::vector<Lora> loras = read_loras(value);
  check_limit("loras", "adapters", static_cast<double>(loras.size()), kMostLorasInAJob);
  for (Lora& lora : loras) {
    lora = list.listed(std::move(lora));
    if (lora.stages == Stages::second && config.for_every_job.upsampler.empty())
      throw InputError("there is no stage 2, since the server was started with no --upsampler");
  }
  return loras;
}

// A preset's file has such names. A path on the server is never taken, even if it is the right one.
bool names_a_served_network(const std::string& field, const ordered_json& value, const Config& config) {
  if (!names_a_network(field) || !value.is_string()) return false;
  const auto& name = value.get_ref<const std::string&>();
  return !name.starts_with('/') && is_served(config, field, name);
}

[[noreturn]] void refuse_unknown_field(const std::string& field) {
  const char* remedy = names_a_network(field) ? "The server runs only its own networks. Leave it out" : "Leave it out";
  throw Refusal(400, "unknown_parameter",
                concat(quote(field), " is no field of a job. ",
                       field == "init_image" ? "Upload the image as input_reference" : remedy),
                field);
}

}  // namespace

Changes read_changes(const ordered_json& values, const Config& config, const AdapterList& list) {
  Changes changes;
  Request& request = changes.values.request;
  for (const auto& item : values.items()) {
    const std::string& field = item.key();
    const ordered_json& value = item.value();
    if (field == "size" || field == "loras") continue;
    if (names_a_served_network(field, value, config)) continue;
    const Setting* setting = postable_setting(field);
    if (setting == nullptr) refuse_unknown_field(field);
    if (value.is_null()) continue;
    as_field(field, [&] { read_setting(request, *setting, value); });
    changes.names.insert(field);
  }
  if (const ordered_json size = values.value("size", ordered_json()); !size.is_null()) {
    read_size(string_in("size", size), request);
    changes.names.insert({"width", "height"});
  }
  if (const ordered_json loras = values.value("loras", ordered_json()); !loras.is_null())
    as_field("loras", [&] { request.loras = listed_loras(loras, config, list); });
  return changes;
}

std::optional<double> take_seconds(ordered_json& values) {
  const ordered_json value = take_field(values, "seconds");
  if (value.is_null()) return std::nullopt;
  double seconds = 0;
  as_field("seconds", [&] { seconds = number_in("seconds", value); });
  if (!values.value("frames", ordered_json()).is_null())
    refuse_field("seconds", "seconds and frames both give the video's length. Give one");
  if (seconds <= 0) refuse_field("seconds", "seconds must be more than 0");
  return seconds;
}

void as_field(const std::string& field, const std::function<void()>& read) try {
  read();
} catch (const InputError& error) {
  refuse_field(field, error.what());
}

std::string string_in(const std::string& field, const ordered_json& value) {
  if (!value.is_string()) refuse_field(field, field + " must be text");
  return value.get<std::string>();
}

}  // namespace mutoscope::server
