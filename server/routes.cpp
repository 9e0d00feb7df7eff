#include "routes.h"

#include <charconv>

#include "admission.h"
#include "client_errors.h"
#include "guard.h"
#include "log.h"
#include "page_files.h"

namespace mutoscope::server {
namespace {

constexpr std::string_view kVideos = "/v1/videos";
constexpr std::string_view kExtensions = "/v1/videos/extensions";
constexpr int64_t kUsualPage = 20;
constexpr int64_t kLargestPage = 100;

HttpReply reply_of(std::string type, std::string body = "") {
  return {.type = std::move(type),
          .body = std::move(body),
          .headers = {{"Content-Security-Policy",
                       "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob: data:; "
                       "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"},
                      {"Cross-Origin-Resource-Policy", "same-origin"},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Referrer-Policy", "same-origin"},
                      {"Cache-Control", "no-store"}}};
}

HttpReply json_reply(const ordered_json& value) { return reply_of("application/json", text_of(value)); }

HttpReply list_reply(const ordered_json& data) { return json_reply({{"object", "list"}, {"data", data}}); }

HttpReply file_reply(std::string type, std::string path) {
  HttpReply reply = reply_of(std::move(type));
  reply.file = std::move(path);
  return reply;
}

HttpReply error_reply(const Refusal& refusal) {
  const char* type = refusal.status >= 500 ? "server_error" : "invalid_request_error";
  HttpReply reply = json_reply({{"error",
                                 {{"message", refusal.what()},
                                  {"type", refusal.status == 429 ? "rate_limit_error" : type},
                                  {"param", refusal.param.empty() ? ordered_json() : ordered_json(refusal.param)},
                                  {"code", refusal.code}}}});
  reply.status = refusal.status;
  if (refusal.status == 401) reply.headers["WWW-Authenticate"] = R"(Basic realm="Mutoscope", charset="UTF-8")";
  if (refusal.status == 429) reply.headers["Retry-After"] = "5";
  return reply;
}

// Call this from a catch block. The cause of an internal failure goes only to the log, since it names files.
HttpReply reply_to_failure() try { throw; } catch (const Refusal& refusal) {
  return error_reply(refusal);
} catch (const DiskFull& error) {
  log_line(error.what());
  return error_reply({507, "disk_full", "the server's disk is full. Delete some videos, and try again"});
} catch (const std::exception& error) {
  log_line("a request failed: ", error.what());
  return error_reply({500, "server_error", "the server failed to answer. Its log has the cause"});
}

[[noreturn]] void refuse_method(const HttpRequest& request, std::string_view allowed) {
  throw Refusal(405, "method_not_allowed",
                concat(quote(request.path), " takes ", allowed, ", and not ", request.method));
}

[[noreturn]] void refuse_id(const std::string& id) {
  throw Refusal(404, "video_not_found",
                concat("there is no video ", quote(id), ". It may have been deleted, or have expired"));
}

std::string query_or(const HttpRequest& request, const std::string& name, const std::string& fallback) {
  return request.query.contains(name) ? request.query.at(name) : fallback;
}

HttpReply page_file(const std::string& path) {
  for (const auto& [name, contents] : page_files()) {
    if ((path == "/" ? "/index.html" : path) != concat("/", name)) continue;
    const std::string_view ending = name.substr(name.rfind('.') + 1);
    return reply_of(concat("text/", ending == "js" ? "javascript" : ending, "; charset=utf-8"), std::string(contents));
  }
  throw Refusal(404, "not_found", concat("there is nothing at ", quote(path), ". The API starts with /v1/videos"));
}

}  // namespace

HttpHandlers Routes::handlers() const {
  return {.screen = [this](const HttpRequest& request) -> std::optional<HttpReply> {
            try {
              if (request.path == "/health" && request.method == "GET") return json_reply({{"status", "ok"}});
              check_access(request, config.api_key, config.ip);
              if ((request.path == kVideos || request.path == kExtensions) && request.method == "POST")
                queue.check_for_room(1);
              return std::nullopt;
            } catch (const std::exception&) {
              return reply_to_failure();
            }
          },
          .answer =
              [this](const HttpRequest& request) {
                try {
                  return route(request);
                } catch (const std::exception&) {
                  return reply_to_failure();
                }
              },
          .refuse = error_reply,
          .on_reply =
              [this](const std::string& method, const std::string& path, int status) {
                metrics.count_reply(status);
                if (config.verbose) log_line(quote(method + " " + path), " ", status);
              }};
}

HttpReply Routes::route(const HttpRequest& request) const {
  constexpr std::string_view kContent = "/content";
  constexpr std::string_view kModel = "/v1/models/";
  constexpr std::string_view kPreset = "/v1/presets/";
  const std::string& path = request.path;
  if (path == kVideos) {
    if (request.method != "GET" && request.method != "POST") refuse_method(request, "GET or POST");
    return request.method == "GET" ? list(request) : create(read_fields(request));
  }
  if (path == kExtensions) {
    if (request.method != "POST") refuse_method(request, "POST");
    return create(read_fields_of_extension(request));
  }
  if (path.starts_with(kPreset)) return about_preset(request, path.substr(kPreset.size()));
  const std::string rest = path.starts_with(concat(kVideos, "/")) ? path.substr(kVideos.size() + 1) : "";
  if (!rest.empty() && rest.find('/') == std::string::npos) return about_video(request, rest);
  if (request.method != "GET")
    throw Refusal(404, "not_found", concat("nothing at ", quote(path), " takes a ", request.method));
  if (rest.ends_with(kContent)) return content(request, rest.substr(0, rest.size() - kContent.size()));
  if (path == "/v1/models") return list_reply(ordered_json::array({model()}));
  if (path.starts_with(kModel)) {
    intake.check_model(path.substr(kModel.size()));
    return json_reply(model());
  }
  if (path == "/v1/settings") return json_reply(intake.form());
  if (path == "/v1/loras") return list_reply(loras.entries());
  if (path == "/v1/presets") return list_reply(presets.entries(AdapterList(config)));
  return path == "/metrics" ? measurements() : page_file(path);
}

HttpReply Routes::create(Fields fields) const {
  const auto [takes, is_batch] = Admission{config, store, queue, intake, presets}.admit(std::move(fields));
  ordered_json reply = object_of(takes[0], config.lifetime);
  if (!is_batch) return json_reply(reply);
  for (const Video& take : takes) reply["takes"].push_back(object_of(take, config.lifetime));
  return json_reply(reply);
}

HttpReply Routes::list(const HttpRequest& request) const {
  const std::string order = query_or(request, "order", "desc");
  if (order != "asc" && order != "desc") refuse_field("order", "order must be asc or desc");
  const std::string digits = query_or(request, "limit", std::to_string(kUsualPage));
  const char* end = digits.data() + digits.size();
  int64_t limit = -1;
  if (std::from_chars(digits.data(), end, limit).ptr != end || limit < 0 || limit > kLargestPage)
    refuse_field("limit", concat("limit must be a whole number from 0 to ", kLargestPage));
  const std::string after = query_or(request, "after", "");
  if (!after.empty() && !after.starts_with("video_")) refuse_field("after", "after must be a video's id");

  std::vector<Video> videos = queue.list(query_or(request, "batch", ""), after, limit + 1, order == "asc");
  const bool has_more = std::ssize(videos) > limit;
  if (has_more) videos.pop_back();
  ordered_json data = ordered_json::array();
  for (const Video& video : videos) data.push_back(object_of(video, config.lifetime));
  return json_reply({{"object", "list"},
                     {"data", data},
                     {"first_id", data.empty() ? ordered_json() : data.front()["id"]},
                     {"last_id", data.empty() ? ordered_json() : data.back()["id"]},
                     {"has_more", has_more}});
}

HttpReply Routes::about_video(const HttpRequest& request, const std::string& id) const {
  if (request.method == "GET") return json_reply(object_of(find(id), config.lifetime));
  if (request.method != "DELETE") refuse_method(request, "GET or DELETE");
  if (!queue.remove(id)) refuse_id(id);
  return json_reply({{"id", id}, {"object", "video.deleted"}, {"deleted", true}});
}

HttpReply Routes::content(const HttpRequest& request, const std::string& id) const {
  const std::string variant = query_or(request, "variant", "video");
  if (variant != "video" && variant != "thumbnail") refuse_field("variant", "variant must be video or thumbnail");
  // The preview is fetched first, so that a job that ends just now has either a preview or a thumbnail.
  std::string preview = variant == "thumbnail" ? queue.preview(id) : "";
  if (!preview.empty()) return reply_of("image/png", std::move(preview));
  const Video video = find(id);
  if (video.status != kCompleted) {
    throw Refusal(404, "video_not_ready",
                  concat("the job is ", video.status, ", and has no ", variant,
                         video.status == kFailed ? "" : " yet. Ask again when it is completed"));
  }
  if (variant == "thumbnail") return file_reply("image/png", concat(store.folder_of(video.id), "/", kThumbnailFile));
  HttpReply reply = file_reply("video/mp4", concat(store.folder_of(video.id), "/", kVideoFile));
  reply.headers["Content-Disposition"] = concat("inline; filename=", video.id, ".mp4");
  return reply;
}

HttpReply Routes::about_preset(const HttpRequest& request, const std::string& name) const {
  if (request.method == "DELETE") {
    presets.remove(name);
    return json_reply({{"name", name}, {"object", "preset.deleted"}, {"deleted", true}});
  }
  if (request.method != "PUT") refuse_method(request, "PUT or DELETE");
  Fields fields = read_fields(request);
  if (!fields.uploads.empty()) {
    const std::string field = upload_field_of(setting_named(fields.uploads.begin()->first));
    refuse_field(field, concat("a preset holds no file. Leave out ", field, ", and upload it with each job"));
  }
  ordered_json entry;
  as_client_error(config, "", [&] {
    entry =
        presets.save(name, std::move(fields.values), intake.defaults().at("fps").get<double>(), AdapterList(config));
  });
  return json_reply(entry);
}

HttpReply Routes::measurements() const {
  std::map<std::string, double> jobs;
  for (const char* status : {kQueued, kInProgress, kCompleted, kFailed})
    jobs[status] = static_cast<double>(queue.count(status));
  return reply_of("text/plain; version=0.0.4; charset=utf-8", metrics.text(jobs));
}

ordered_json Routes::model() const {
  return {{"id", model_id(intake.model())}, {"object", "model"},           {"created", started_at},
          {"owned_by", "mutoscope"},        {"summary", intake.summary()}, {"defaults", intake.defaults()}};
}

Video Routes::find(const std::string& id) const {
  std::optional<Video> video = queue.find(id);
  if (!video) refuse_id(id);
  return std::move(*video);
}

}  // namespace mutoscope::server
