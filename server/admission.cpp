#include "admission.h"

#include <algorithm>
#include <boost/scope/scope_fail.hpp>

#include "api/preset_changes.h"
#include "batch/takes.h"
#include "client_errors.h"
#include "core/text.h"
#include "posted_batch.h"
#include "posted_record.h"
#include "posted_settings.h"
#include "settings/lora_changes.h"
#include "settings/preset_file.h"

namespace mutoscope::server {
namespace {

// A preset's file may be posted as it is, so the keys that only describe it are passed over.
ordered_json take_preset_name(ordered_json& values) {
  const ordered_json base = take_field(values, "base");
  for (const char* key : kDescribingKeys) values.erase(key);
  const ordered_json name = take_field(values, "preset");
  return name.is_null() ? base : name;
}

// The uploads in `folder` become changes too, since a preset's size follows a new image.
void add_uploads(Changes& changes, const ordered_json& places, const std::vector<std::string>& uploads,
                 const std::string& folder) {
  for (const std::string& upload : uploads) {
    const Setting& setting = *setting_of_upload(upload);
    setting.add_path(changes.values.request, concat(folder, "/", upload));
    changes.names.emplace(setting.name);
  }
  place_keyframes(changes.values.request, places);
}

bool varies(const std::optional<Batch>& batch, std::string_view setting) {
  if (!batch) return false;
  return std::ranges::count(batch->sweeps, setting, &Sweep::name) > 0 ||
         (setting == "prompt" && !batch->prompts.empty());
}

}  // namespace

struct Admission::Base {
  Preset preset;
  bool is_record = false;
  bool has_prompt = false;
};

Admission::Base Admission::take_base(Fields& fields, const AdapterList& list) const {
  const ordered_json record = take_record(fields, config, intake.fingerprints());
  const ordered_json name = take_preset_name(fields.values);
  if (!record.is_null()) {
    if (!name.is_null()) refuse_field("preset", "a record and a preset both give all of the settings. Give one");
    const Changes changes = read_changes(record, config, list);
    return {{.setup = changes.values}, true, changes.names.contains("prompt")};
  }
  Preset preset =
      name.is_null() ? Preset{.setup = {{}, default_job(config, list)}} : presets.find(string_in("preset", name), list);
  const bool has_prompt = !preset.setup.request.prompt.empty();
  return {std::move(preset), false, has_prompt};
}

std::vector<std::string> Admission::store_uploads(const Fields& fields, const ordered_json& source,
                                                  const std::string& id) const {
  std::vector<std::string> uploads;
  for (const auto& [name, files] : fields.uploads) {
    for (int number = 1; const std::string_view bytes : files) {
      uploads.push_back(setting_named(name).is_a_list_of_files() ? concat(name, ".", number++) : name);
      store.write_file(id, uploads.back(), bytes);
    }
  }
  if (source.is_null()) return uploads;
  if (fields.uploads.contains("extend"))
    refuse_field("extend_video", "extend_video and extend both give the video to extend. Give one");
  const std::string source_id = string_in("extend_video", source);
  const std::optional<Video> video = queue.find(source_id);
  if (video && video->status != kCompleted)
    refuse_field("extend_video",
                 concat("the job ", video->id, " is ", video->status, ", so it has no video to extend"));
  if (!video || !store.share_file(video->id, kVideoFile, id, "extend"))
    refuse_field("extend_video", concat("there is no video ", quote(source_id), ". It may have been deleted"));
  uploads.emplace_back("extend");
  return uploads;
}

// `ids` starts with the first take's id, and gets those of the others. All takes are checked on the first one's
// uploads.
Admission::Admitted Admission::check_takes(Fields& fields, std::vector<std::string>& ids) const {
  ordered_json& values = fields.values;
  const AdapterList list(config);
  Base base = take_base(fields, list);
  const std::optional<Batch> batch = take_batch(values, config.limits);
  const std::optional<double> seconds = take_seconds(values);
  if (seconds && varies(batch, "frames"))
    refuse_field("seconds", "seconds and the sweep of frames both give the video's length. Give one");
  if (const ordered_json model = take_field(values, "model"); !model.is_null())
    intake.check_model(string_in("model", model));
  const ordered_json places{{kKeyframeFrames, take_field(values, kKeyframeFrames)},
                            {kKeyframeStrengths, take_field(values, kKeyframeStrengths)}};
  const ordered_json source = take_field(values, "extend_video");
  Changes changes = read_changes(values, config, list);
  if (!base.has_prompt && !changes.names.contains("prompt") && !varies(batch, "prompt"))
    throw Refusal(400, "missing_required_parameter", "a prompt is needed", "prompt");
  if (seconds) changes.names.insert("frames");
  const std::vector<std::string> uploads = store_uploads(fields, source, ids[0]);
  const std::string folder = store.folder_of(ids[0]);
  add_uploads(changes, places, uploads, folder);

  Setup setup;
  if (base.is_record) {
    // A record's uploads are the files that it names, so they contradict none of its settings.
    if (!changes.names.contains("ref_video_strengths") && changes.names.contains("ref_videos")) {
      changes.values.request.ref_video_strengths = base.preset.setup.request.ref_video_strengths;
      changes.names.insert("ref_video_strengths");
    }
    setup = changed(std::move(base.preset.setup), changes);
  } else {
    intake.read_uploads(uploads,
                        [&](const std::stop_token& stop) { setup = changed_preset(base.preset, changes, stop); });
    check_needs(base.preset, setup.request);
  }
  setup.request.loras = by_name(std::move(setup.request.loras));
  std::vector<Take> takes;
  as_field("sweep", [&] { takes = takes_of(setup, batch.value_or(Batch())); });
  queue.check_for_room(std::ssize(takes));

  Admitted admitted{.is_batch = batch.has_value()};
  Intake::Order order{uploads, folder, seconds, list};
  for (Take& take : takes) {
    // A tag in one of a batch's prompts takes the place of the same LoRA in the preset or the record.
    if (changes.values.request.loras.empty()) drop_tagged_loras(take.setup.request.loras, take.setup.request.prompt);
    try {
      admitted.takes.push_back(intake.accept(std::move(take.setup.request), order));
    } catch (const Refusal& refusal) {
      if (takes.size() == 1) throw;
      throw Refusal(refusal.status, refusal.code, concat("take ", take.number, " (", take.label, "): ", refusal.what()),
                    refusal.param);
    }
    if (take.number > 1) ids.push_back(queue.new_id());
    Video& video = admitted.takes.back();
    video.id = ids.back();
    if (!batch || is_empty(*batch)) continue;
    video.batch = "batch_" + ids[0].substr(ids[0].find('_') + 1);
    video.take = {{"number", take.number}, {"count", takes.size()}, {"label", take.label}};
  }
  return admitted;
}

Admission::Admitted Admission::admit(Fields fields) const {
  std::vector<std::string> ids{queue.new_id()};
  const boost::scope::scope_fail remove_uploads([&] {
    for (const std::string& id : ids) store.remove_files(id);
  });
  Admitted admitted;
  as_client_error(config, store.folder_of(ids[0]), [&] { admitted = check_takes(fields, ids); });
  for (size_t i = 1; i < ids.size(); ++i) {
    for (const std::string& upload : admitted.takes[i].uploads) {
      if (!store.share_file(ids[0], upload, ids[i], upload)) throw RunError(concat(ids[0], " has lost its ", upload));
    }
  }
  queue.add(admitted.takes);
  return admitted;
}

}  // namespace mutoscope::server
