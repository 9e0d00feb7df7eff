#include "fields.h"

#include "core/text.h"
#include "settings/record.h"
#include "text/base64.h"

namespace mutoscope::server {
namespace {

// A parsed value takes many times the bytes of its JSON text.
constexpr int kMostValues = 10'000;
constexpr int kDeepest = 8;
constexpr size_t kMostTextBytes = size_t{128} << 10;
constexpr size_t kMostFilesInAList = 16;

const Setting* setting_for_upload(std::string_view field) {
  for (const Setting& setting : all_settings()) {
    if (!setting.is_uploaded()) continue;
    const std::string own = upload_field_of(setting);
    if (field == own || (setting.is_a_list_of_files() && field == own + "[]")) return &setting;
  }
  return nullptr;
}

void add_upload(Fields& fields, const Setting& setting, std::string_view bytes) {
  const std::string field = upload_field_of(setting);
  std::vector<std::string_view>& files = fields.uploads[std::string(setting.name)];
  if (!files.empty() && !setting.is_a_list_of_files()) refuse_field(field, field + " is given twice. Give it once");
  if (files.size() == kMostFilesInAList)
    refuse_field(field, concat(field, " has more than ", kMostFilesInAList, " files. Send fewer"));
  files.push_back(bytes);
}

ordered_json parse_object(std::string_view body) {
  ordered_json object = shallow_json_in(body);
  if (object.is_object()) return object;
  throw Refusal(400, "invalid_json", R"(the body must be a JSON object in UTF-8, such as {"prompt": "a red fox"})");
}

// OpenAI's clients send a list of objects by columns: every `loras[][name]`, and then every `loras[][strength]`. If a
// value is missing, nothing says which object lacks it.
void add_column(ordered_json& list, const std::string& field, std::string_view key, const ordered_json& column) {
  const bool is_inner_list = key.ends_with("][");
  const ordered_json cells = is_inner_list ? ordered_json::array({column}) : column;
  if (is_inner_list) key.remove_suffix(2);
  if (!list.is_null() && (list.size() != cells.size() || !list.is_array() || !list[0].is_object())) {
    refuse_field(field, concat("in a form, each of ", field,
                               " must have the same keys, and only a lone one may hold a list. Send ", field,
                               " as JSON text instead"));
  }
  for (size_t i = 0; i < cells.size(); ++i) list[i][std::string(key)] = cells[i];
}

// Forms spell structure in their names: `sigmas[]`, `input_reference[image_url]` and `loras[][name]`.
void add_texts(ordered_json& values, const std::string& name, const ordered_json& texts) {
  const std::string field = name.substr(0, name.find('['));
  const std::string_view rest = std::string_view(name).substr(field.size());
  ordered_json& value = values[field];
  if (rest.starts_with("[][") && rest.ends_with(']'))
    return add_column(value, field, rest.substr(3, rest.size() - 4), texts);
  if (!value.is_null() || (texts.size() > 1 && rest != "[]"))
    refuse_field(field, concat(quote(field), " is given twice. Give it once"));
  if (rest.empty()) {
    value = texts[0];
  } else if (rest == "[]") {
    value = texts;
  } else {
    value[std::string(rest.substr(1, rest.size() - 2))] = texts[0];
  }
}

Fields read_form(const std::vector<FormPart>& form) {
  Fields fields;
  std::map<std::string, ordered_json> texts;
  for (const auto& [name, content, is_file] : form) {
    const std::string field(name);
    if (const Setting* setting = setting_for_upload(name); setting != nullptr && is_file) {
      add_upload(fields, *setting, content);
    } else if (std::ssize(content) > kMostTextInABody) {
      refuse_field(field, concat(quote(field), " takes no file of this size. Check the field's name"));
    } else if (!is_utf8(content)) {
      refuse_field(field, concat(quote(field), " is not UTF-8 text",
                                 setting == nullptr ? "" : ". Upload it as a file, with a file's name"));
    } else if (!content.empty() || name.ends_with("prompt") ||
               name.ends_with(']')) {  // A browser sends blank fields too.
      texts[field].push_back(content);
    }
  }
  for (const auto& [name, list] : texts) add_texts(fields.values, name, list);
  return fields;
}

// The server fetches nothing, so the only URL that it takes is one that holds the bytes.
std::string bytes_in(const std::string& field, const ordered_json& value) {
  constexpr std::string_view kMark = ";base64,";
  const ordered_json& url = value.size() == 1 && value.contains("image_url") ? value["image_url"] : value;
  const std::string_view text = url.is_string() ? std::string_view(url.get_ref<const std::string&>()) : "";
  const size_t mark = text.find(kMark);
  if (text.starts_with("data:") && mark != std::string_view::npos) {
    if (std::optional<std::string> bytes = from_base64(text.substr(mark + kMark.size()))) return std::move(*bytes);
  }
  refuse_field(
      field,
      field + " must be an uploaded file or a data: URL in base64. The server opens no path and fetches no address");
}

// In a record, a file's field has the file's name, unless the client has put the file there.
bool only_names_files(const ordered_json& value) { return text_of(value).find(";base64,") == std::string::npos; }

}  // namespace

ordered_json shallow_json_in(std::string_view text) {
  int values = 0;
  const auto bound = [&values](int depth, ordered_json::parse_event_t, ordered_json&) {
    if (depth > kDeepest || ++values > kMostValues)
      throw Refusal(400, "invalid_json", "the body has too many values, or nests them too deeply");
    return true;
  };
  return ordered_json::parse(text, bound, false);
}

bool is_utf8(std::string_view text) try {
  return !ordered_json(text).dump().empty();
} catch (const ordered_json::type_error&) {
  return false;
}

Fields read_fields(const HttpRequest& request) {
  const std::string type = ascii_lowercase(request.header("content-type"));
  const bool is_form = type.starts_with("multipart/form-data");
  if (!is_form && !type.starts_with("application/json"))
    throw Refusal(415, "unsupported_media_type", "the Content-Type must be application/json or multipart/form-data");
  Fields fields = is_form ? read_form(request.form) : Fields{.values = parse_object(request.body)};
  for (const Setting& setting : all_settings()) {
    if (!setting.is_uploaded()) continue;
    const std::string field = upload_field_of(setting);
    const auto value = fields.values.find(field);
    if (value == fields.values.end() || (fields.values.contains(kRecordVersionKey) && only_names_files(*value)))
      continue;
    if (setting.is_a_list_of_files() && value->is_array()) {
      for (const ordered_json& item : *value)
        add_upload(fields, setting, fields.decoded.emplace_back(bytes_in(field, item)));
    } else if (!value->is_null()) {
      add_upload(fields, setting, fields.decoded.emplace_back(bytes_in(field, *value)));
    }
    fields.values.erase(value);
  }
  for (const auto& [field, value] : fields.values.items()) {
    if (text_of(value).size() > kMostTextBytes) refuse_field(field, concat(quote(field), " is too long. Shorten it"));
  }
  return fields;
}

Fields read_fields_of_extension(HttpRequest request) {
  for (FormPart& part : request.form) {
    if (part.name == "video" && part.is_file) part.name = "extend";
  }
  Fields fields = read_fields(request);
  const ordered_json video = take_field(fields.values, "video");
  if (video.contains("id")) {
    fields.values["extend_video"] = video["id"];
  } else if (!video.is_null() || !fields.uploads.contains("extend")) {
    refuse_field("video", R"(video must be an uploaded file, or name a completed video, as in {"id": "video_..."})");
  }
  return fields;
}

}  // namespace mutoscope::server
