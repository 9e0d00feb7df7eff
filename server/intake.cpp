#include "intake.h"

#include <algorithm>

#include "api/requests.h"
#include "client_errors.h"
#include "core/text.h"
#include "deadline.h"
#include "form_rows.h"
#include "job_limits.h"
#include "model_files/lora_labels.h"
#include "model_names.h"
#include "posted_settings.h"
#include "queue.h"
#include "refusal.h"
#include "settings/checks.h"
#include "settings/json_settings.h"
#include "thumbnail.h"

namespace mutoscope::server {
namespace {

ServedModel served_model(const Config& config, const nlohmann::json& fingerprints) {
  // With the keys in order, equal models have equal texts.
  const nlohmann::json names = public_settings_of(config.options, {.upsampler = config.for_every_job.upsampler});
  return {text_of(names), digest(text_of(fingerprints))};
}

// The model will predict the length from the prompt, so the plan's length is only assumed.
bool assumes_length(const Report& report) {
  return std::ranges::count(report.plan.networks, "duration_head", &Plan::Network::name) > 0;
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
    : config_(config),
      store_(store),
      stop_(std::move(stop)),
      planners_(config),
      fingerprints_(config.launch.model->fingerprints()),
      model_(served_model(config, fingerprints_)) {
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
  // A preset spells the model in its own way. If a transformer is given, the default model is not part of the server.
  if (ordered_json::parse(model_.names).contains("model") && is_served(config_, "model", name)) return;
  throw Refusal(404, "model_not_found", concat("this server has the model ", id, ", and not ", quote(name)), "model");
}

void Intake::read_uploads(const std::vector<std::string>& uploads,
                          const std::function<void(const std::stop_token&)>& read) {
  if (uploads.empty()) return read(stop_);
  with_planner(setting_of_upload(uploads[0]), [&](Pipeline&, const std::stop_token& stop) { read(stop); });
}

void Intake::with_planner(const Setting* const& reading, const Planning& work) try {
  const bool has_uploads = reading != nullptr;
  const auto planner = planners_.take(has_uploads, stop_);
  std::optional<Deadline> deadline;
  work(planner->pipeline,
       has_uploads ? deadline.emplace(std::chrono::seconds(config_.limits.decode_seconds), stop_).token() : stop_);
} catch (const Cancelled&) {
  if (stop_.stop_requested() || reading == nullptr) refuse_while_stopping();
  throw Refusal(400, "limit_exceeded",
                concat("the upload takes more than ", config_.limits.decode_seconds, " seconds to decode. Send a ",
                       "smaller or shorter one, or start the server with a higher --max-decode-seconds"),
                upload_field_of(*reading));
}

Report Intake::plan(Request request, Order& order, Video& video) {
  const Setting* reading = order.uploads.empty() ? nullptr : setting_of_upload(order.uploads[0]);
  const auto keep_note = [&](const Message& note) { video.notes.push_back(for_clients(note, config_, order.folder)); };
  const auto is_new = [&order](const auto&... parts) { return order.decoded.insert(concat(parts...)).second; };
  Report report;
  with_planner(reading, [&](Pipeline& pipeline, const std::stop_token& stop) {
    if (is_new(request.width.value_or(0), "x", request.height.value_or(0)))
      check_uploads(request, config_, stop, reading);
    if (order.seconds) {
      const std::optional<double> fps = request.fps ? request.fps : rate_of_clip(request, pipeline, stop);
      request.frames = frames_in_seconds(*order.seconds, fps.value_or(defaults_.at("fps").get<double>()));
      check_limits(request, config_.limits);
    }
    report = pipeline.plan(request, {.stop = stop, .on_message = keep_note});
    check_planned_limits(report, config_.limits);
    if (is_new(report.frames, " at ", report.settings.fps.value_or(0))) decode_clips(report, config_, stop, reading);
  });
  return report;
}

// A large model takes about a second to plan, and a seed changes no plan.
Video Intake::accept(Request request, Order& order) {
  const uint64_t seed = std::exchange(request.seed, 0);
  const std::string form = text_of(form_of({{}, request}));
  if (!order.checked.contains(form)) order.checked.emplace(form, check(std::move(request), order));
  Video video = order.checked.at(form);
  video.settings["seed"] = seed;
  return video;
}

Video Intake::check(Request request, Order& order) {
  Video video{.model = model_, .created_at = unix_time(), .uploads = order.uploads};
  as_client_error(config_, order.folder, [&] {
    check_limits(request, config_.limits);
    refuse_stray_lora_tags(request);
    as_field("prompt", [&] {
      const auto find = [&order](std::string_view name) { return order.list.find(name); };
      std::ranges::move(take_lora_tags(request.prompt, find, AdapterList::kUnknown), std::back_inserter(request.loras));
    });
    check_limit("loras", "adapters", static_cast<double>(request.loras.size()), kMostLorasInAJob);
    video.loras = written_loras(request.loras);
    for (Lora& lora : request.loras) lora = order.list.listed(std::move(lora));
    const std::optional<double> save_every = request.save_every;
    take_operators_settings(request, config_);
    // A plan takes an empty prompt for one that is not known yet.
    if (is_to_be_rewritten(request) && request.prompt.empty())
      refuse_field("prompt", "the prompt is empty, so there is nothing to rewrite");
    const Report report = plan(request, order, video);
    Request settings = report.settings;
    // The default shift follows the length, so both stay open until the job runs.
    if (assumes_length(report))
      std::tie(settings.frames, settings.flow_shift) = std::tie(request.frames, request.flow_shift);
    video.settings = postable_settings(settings);
    if (save_every) video.settings["save_every"] = *save_every;
    video.frames = report.frames;
    video.summary = report.summary;
    video.size = concat(report.width, "x", report.height);
  });
  return video;
}

}  // namespace mutoscope::server
