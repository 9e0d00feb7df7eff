#include "intake.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "api/requests.h"
#include "client_errors.h"
#include "core/text.h"
#include "deadline.h"
#include "form_rows.h"
#include "job_limits.h"
#include "model_files/lora_labels.h"
#include "queue.h"
#include "settings/checks.h"
#include "settings/json_settings.h"
#include "thumbnail.h"

namespace mutoscope::server {
namespace {

ServedModel served_model(const Config& config) {
  // With the keys in order, equal models have equal texts.
  const nlohmann::json names = public_settings_of(config.options, {.upsampler = config.for_every_job.upsampler});
  const nlohmann::json fingerprints = config.launch.model->fingerprints();
  return {text_of(names), digest(text_of(fingerprints))};
}

// The model will predict the length from the prompt, so the plan's length is only assumed.
bool assumes_length(const Report& report) {
  return std::ranges::count(report.plan.networks, "duration_head", &Plan::Network::name) > 0;
}

// An InputError from `read` becomes a Refusal that blames `field`.
void as_field(const std::string& field, const std::function<void()>& read) try {
  read();
} catch (const InputError& error) {
  refuse_field(field, error.what());
}

std::string string_in(const std::string& field, const ordered_json& value) {
  if (!value.is_string()) refuse_field(field, field + " must be text");
  return value.get<std::string>();
}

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

std::optional<double> read_seconds(const ordered_json& values, const Request& request) {
  if (!values.contains("seconds") || values["seconds"].is_null()) return std::nullopt;
  double seconds = 0;
  as_field("seconds", [&] { seconds = number_in("seconds", values["seconds"]); });
  if (request.frames) refuse_field("seconds", "seconds and frames both give the video's length. Give one");
  if (seconds <= 0) refuse_field("seconds", "seconds must be more than 0");
  return seconds;
}

// Without `fps`, a clip may set the rate. A plan tells, once it lacks all that needs a certain length.
std::optional<double> rate_of_clip(Request request, Pipeline& pipeline, const std::stop_token& stop) {
  if (request.init_video.empty() && request.control_video.empty() && request.extend.empty()) return std::nullopt;
  request.keyframes.clear();
  request.prompt_changes.clear();
  request.mask.clear();
  if (!request.init_video.empty()) request.control_video.clear();
  std::erase_if(request.loras, [](const Lora& lora) { return lora.from_frame.has_value(); });
  return pipeline.plan(request, {.stop = stop}).settings.fps;
}

}  // namespace

Intake::Intake(const Config& config, const Store& store, const std::string& scratch_id, std::stop_token stop,
               const Trial& trial)
    : config_(config), store_(store), stop_(std::move(stop)), planners_(config), model_(served_model(config)) {
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { store.remove_files(scratch_id); });
  find_defaults(scratch_id, trial);
}

// Some models need one image, some two, and some a reference. The trial also finds a missing tokenizer or ffmpeg.
void Intake::find_defaults(const std::string& scratch_id, const Trial& trial) {
  constexpr int64_t kSide = 64;
  const auto planner = planners_.take(false, stop_);
  store_.write_file(scratch_id, "image", thumbnail_of({0, kSide, kSide, std::vector<float>(kSide * kSide * 3)}));
  const std::string image = store_.folder_of(scratch_id) + "/image";
  Request request = config_.for_every_job;
  request.output = concat(store_.folder_of(scratch_id), "/", kVideoFile);
  const auto lacks = [&](std::string_view setting) {
    try {
      planner->pipeline.plan(request);
      return false;
    } catch (const InputError& error) {
      return std::ranges::count(error.message().parts, setting, &Message::Part::setting) > 0;
    }
  };
  if (lacks("init_image")) request.init_image = image;
  if (!request.init_image.empty() && lacks("init_image")) request.end_image = image;
  if (request.init_image.empty() && lacks("ref_images")) request.ref_images = {image};
  const Request usual = request;
  try {
    planner->pipeline.check(request);
  } catch (const LoraMismatch&) {
    request.upsampler.clear();  // Each job brings the LoRA that the dev model's second stage needs.
    planner->pipeline.check(request);
  }
  trial(usual);
  const Report report = planner->pipeline.plan(request);
  defaults_ = postable_settings(report.settings);
  if (assumes_length(report)) defaults_.erase("frames");
  summary_ = report.summary;
  // The size follows the image.
  if (!request.init_image.empty() && !request.width) defaults_.erase("width");
  if (!request.init_image.empty() && !request.height) defaults_.erase("height");
  form_ = describe_form(config_, usual, defaults_);
}

// Programs that were written for OpenAI send OpenAI's model names.
void Intake::check_model(const std::string& name) const {
  const std::string id = model_id(model_);
  if (name == id || name == id.substr(0, id.find('@')) || name.starts_with("sora-")) return;
  throw Refusal(404, "model_not_found", concat("this server has the model ", id, ", and not ", quote(name)), "model");
}

Request Intake::read_request(const ordered_json& values) const {
  const auto has = [&values](const std::string& field) { return values.contains(field) && !values[field].is_null(); };
  Request request;
  for (const auto& item : values.items()) {
    const std::string& field = item.key();
    if (field == "model" || field == "size" || field == "seconds" || field == "loras") continue;
    if (field == kKeyframeFrames || field == kKeyframeStrengths) continue;
    const Setting* setting = postable_setting(field);
    if (setting == nullptr) {
      throw Refusal(400, "unknown_parameter",
                    concat(quote(field), " is no field of a job. ",
                           field == "init_image" ? "Upload the image as input_reference" : "Leave it out"),
                    field);
    }
    if (has(field)) as_field(field, [&] { read_setting(request, *setting, item.value()); });
  }
  if (!has("prompt")) throw Refusal(400, "missing_required_parameter", "a prompt is needed", "prompt");
  if (has("model")) check_model(string_in("model", values["model"]));
  if (has("size")) read_size(string_in("size", values["size"]), request);
  return request;
}

// The result has the LoRAs of the field `loras`, and then those of the prompt, whose tags are removed.
std::vector<Lora> Intake::read_adapters(const ordered_json& values, Request& request) const {
  const AdapterList list(config_);
  std::vector<Lora> loras;
  as_field("loras", [&] {
    if (values.contains("loras") && !values["loras"].is_null()) loras = read_loras(values["loras"]);
    for (Lora& lora : loras) {
      list.path_of(lora.path);
      lora.path = list.find(lora.path);
      if (lora.stages == Stages::second && config_.for_every_job.upsampler.empty())
        throw InputError("there is no stage 2, since the server was started with no --upsampler");
    }
  });
  as_field("prompt", [&] {
    const auto find = [&list](std::string_view name) { return list.find(name); };
    std::ranges::move(take_lora_tags(request.prompt, find, AdapterList::kUnknown), std::back_inserter(loras));
  });
  check_limit("loras", "adapters", static_cast<double>(loras.size()), kMostLorasInAJob);
  return loras;
}

Report Intake::plan(Request request, std::optional<double> seconds, Video& video) {
  const bool has_uploads = !video.uploads.empty();
  const Setting* reading = has_uploads ? setting_of_upload(video.uploads[0]) : nullptr;
  const auto keep_note = [&](const Message& note) {
    video.notes.push_back(for_clients(note, config_, store_.folder_of(video.id)));
  };
  try {
    const auto planner = planners_.take(has_uploads, stop_);
    std::optional<Deadline> deadline;
    const std::stop_token stop =
        has_uploads ? deadline.emplace(std::chrono::seconds(config_.limits.decode_seconds), stop_).token() : stop_;
    check_uploads(request, config_, stop, reading);
    if (seconds) {
      const std::optional<double> fps = request.fps ? request.fps : rate_of_clip(request, planner->pipeline, stop);
      request.frames = std::llround(std::clamp(*seconds * fps.value_or(defaults_.at("fps").get<double>()), 1.0, 1e15));
      check_limits(request, config_.limits);
    }
    Report report = planner->pipeline.plan(request, {.stop = stop, .on_message = keep_note});
    check_planned_limits(report, config_.limits);
    decode_clips(report, config_, stop, reading);
    return report;
  } catch (const Cancelled&) {
    if (stop_.stop_requested() || reading == nullptr)
      throw Refusal(503, "server_stopping", "the server is stopping. Try again when it is back");
    throw Refusal(400, "limit_exceeded",
                  concat("the upload takes more than ", config_.limits.decode_seconds, " seconds to decode. Send a ",
                         "smaller or shorter one, or start the server with a higher --max-decode-seconds"),
                  upload_field_of(*reading));
  }
}

Video Intake::accept(const Fields& fields, const std::string& id) try {
  Request request = read_request(fields.values);
  const std::optional<double> seconds = read_seconds(fields.values, request);
  check_limits(request, config_.limits);
  refuse_stray_lora_tags(request);
  const std::vector<Lora> loras = read_adapters(fields.values, request);
  Video video{.id = id, .model = model_, .created_at = unix_time(), .loras = written_loras(loras)};
  take_operators_settings(request, config_);
  // A plan takes an empty prompt for one that is not known yet.
  if (is_to_be_rewritten(request) && request.prompt.empty())
    refuse_field("prompt", "the prompt is empty, so there is nothing to rewrite");
  request.loras = with_paths(loras, config_);
  for (const auto& [name, files] : fields.uploads) {
    const Setting& setting = setting_named(name);
    for (int number = 1; const std::string_view bytes : files) {
      const std::string upload = setting.is_a_list_of_files() ? concat(name, ".", number++) : name;
      store_.write_file(id, upload, bytes);
      setting.add_path(request, concat(store_.folder_of(id), "/", upload));
      video.uploads.push_back(upload);
    }
  }
  place_keyframes(request, fields.values);
  const Report report = plan(request, seconds, video);
  Request settings = report.settings;
  // The default shift follows the length, so both stay open until the job runs.
  if (assumes_length(report))
    std::tie(settings.frames, settings.flow_shift) = std::tie(request.frames, request.flow_shift);
  video.settings = postable_settings(settings);
  video.frames = report.frames;
  video.summary = report.summary;
  video.size = concat(report.width, "x", report.height);
  return video;
} catch (const InputError& error) {
  refuse_field(field_at_fault(error.message(), store_.folder_of(id)),
               for_clients(error.message(), config_, store_.folder_of(id)));
}

}  // namespace mutoscope::server
