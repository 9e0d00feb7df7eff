// `lora inspect` and `lora check` describe one LoRA in full, and several in a line each.
#include <algorithm>
#include <functional>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "adapters/adapter_search.h"
#include "adapters/layer_limit.h"
#include "adapters/match.h"
#include "api/adapter_tools.h"
#include "commands.h"
#include "core/stop.h"
#include "core/text.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

using nlohmann::ordered_json;

template <typename Value>
std::string listed(const ordered_json& values) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(values.size(), kShown); ++i)
    text += concat(i > 0 ? ", " : "", values[i].get<Value>());
  return values.size() > kShown ? concat(text, " ... ", values.back().get<Value>()) : text;
}

// Someone else named the files in a folder, and a name must not steer the terminal or forge a line.
std::string without_controls(std::string text) {
  std::ranges::replace_if(text, [](char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }, '?');
  return text;
}

void print_description(const ordered_json& description, bool with_layers) {
  const auto line = [](std::string_view label, const std::string& text) {
    if (!text.empty()) std::cout << "  " << std::left << std::setw(9) << label << " " << text << '\n';
  };
  std::cout << without_controls(description["file"]) << '\n';
  line("model", description["model"]);
  line("dialect", description["dialect"]);
  line("family", description["family"]);
  for (const auto& kind : description["kinds"].items()) line("layers", concat(kind.value().dump(), " ", kind.key()));
  line("blocks", block_ranges(description["blocks"]));
  line("ranks", listed<int64_t>(description["ranks"]));
  line("scales", listed<float>(description["scales"]));
  line("size", concat(format_bytes(description["bytes"]), " of ", listed<std::string>(description["types"])));
  line("unknown", first_few(description["unknown_keys"]));
  line("skipped", first_few(description["skipped_keys"]));
  for (const auto& entry : description["metadata"].items())
    line("metadata", quote(entry.key()) + ": " + quote(entry.value().get<std::string>()));
  if (!with_layers) return;
  for (const ordered_json& layer : description["layers"]) {
    line(layer["kind"].get<std::string>(),
         concat(quote(layer["path"].get<std::string>()), " ", layer["tensor"].get<std::string>(), " ",
                layer["shape"].dump(), ", rank ", layer["rank"].dump(), ", scale ", layer["scale"].get<float>()));
  }
}

std::string one_line_about(const ordered_json& description) {
  std::string kinds;
  for (const auto& kind : description["kinds"].items()) kinds += concat(kinds.empty() ? "" : " and ", kind.key());
  const ordered_json& ranks = description["ranks"];
  if (!ranks.empty())
    kinds += concat(", rank ", ranks.front().dump(), ranks.size() > 1 ? "-" + ranks.back().dump() : "");
  return concat("for ", description["model"].get<std::string>(), "; ", kinds, ", ", format_bytes(description["bytes"]));
}

// A Listing holds the LoRAs that the command names, and prints the lines about them.
class Listing {
 public:
  Listing(const Arguments& arguments, const std::stop_token& stop) : is_quiet_(arguments.json), stop_(stop) {
    const std::vector<std::string>& paths = arguments.tool.files;
    for (const std::string& path : paths) std::ranges::move(find_adapters(path, stop), std::back_inserter(found_));
    is_one_ = found_.size() == 1 && found_[0].path == paths[0];
    if (is_one_ && !found_[0].error.empty()) throw InputError(found_[0].error);
    for (const FoundAdapter& one : found_) width_ = std::max(width_, std::min(one.path.size(), kWidestName));
  }

  bool is_one() const { return is_one_; }
  size_t size() const { return found_.size(); }

  // Only the headers are read. The result has the file and the error of each that can't be.
  ordered_json read_each(const std::function<void(const AdapterFile&)>& use) const {
    ordered_json errors = ordered_json::array();
    for (auto [path, error] : found_) {
      throw_if_stopped(stop_);
      try {
        if (error.empty()) use(read_adapter(path, {.headers_only = true, .stop = stop_}));
      } catch (const InputError& cause) {
        error = cause.what();
      } catch (const RunError& cause) {
        error = cause.what();
      }
      if (error.empty()) continue;
      errors.push_back({{"file", path}, {"error", error}});
      print(path, "can't be read: " + without_name(path, error));
    }
    return errors;
  }

  void print(const std::string& path, const std::string& text) const {
    if (is_quiet_) return;
    std::cout << std::left << std::setw(static_cast<int>(width_)) << without_controls(path) << "  "
              << without_controls(text) << '\n';
  }

  static std::string without_name(const std::string& path, const std::string& message) {
    return message.starts_with(path + ": ") ? message.substr(path.size() + 2) : message;
  }

 private:
  static constexpr size_t kWidestName = 60;

  std::vector<FoundAdapter> found_;
  bool is_one_ = false;
  bool is_quiet_;
  size_t width_ = 0;
  std::stop_token stop_;
};

// The matcher is a copy, since a LoRA that grows a tensor changes it.
ModelMatch match_alone(const AdapterFile& adapter, ModelMatcher matcher, bool allow_unmatched) {
  ModelMatch match = matcher.match(adapter);
  match.leave_out_text_tables(adapter, allow_unmatched);
  return match;
}

std::string changes_of(const ModelMatch& match, const BaseModel& model) {
  std::string text;
  for (const auto& [kind, own] : match.networks) {
    text += concat(text.empty() ? "" : ", ", own.patches.size(), " of ", model.find(kind)->checkpoint.tensors.size(),
                   " tensors in ", name_of(kind));
  }
  return text;
}

int check_one(const Arguments& arguments, const std::stop_token& stop) {
  const bool allow_unmatched = arguments.options.allow_unmatched;
  const AdapterFile adapter = read_adapter(arguments.tool.files.at(0), {.stop = stop});
  const BaseModel model = *open_base_model(arguments.tool.model, arguments.options.qkv_order);
  const ModelMatcher matcher = model.matcher(known_names());
  ModelMatch match;
  try {
    match = match_alone(adapter, matcher, allow_unmatched);
    if (arguments.json) print_json(describe_match(adapter, matcher, match, allow_unmatched));
    if (!allow_unmatched) match.refuse_unmatched(adapter);
  } catch (const InputError& cause) {
    throw InputError(concat(cause.what(), ". It is for ", target_of(adapter)));
  }
  for (const std::string& note : match.notes(adapter)) std::cerr << "note: " << note << '\n';
  if (!arguments.json) {
    std::cout << adapter.name << " fits: it changes " << changes_of(match, model) << ". It is for "
              << target_of(adapter) << '\n';
  }
  return 0;
}

}  // namespace

int lora_inspect(const Arguments& arguments, const std::stop_token& stop) {
  const Listing listing(arguments, stop);
  ordered_json descriptions = ordered_json::array();
  const auto describe = [&](const AdapterFile& adapter) {
    const ordered_json description = describe_adapter(adapter);
    if (arguments.json) return descriptions.push_back(description);
    if (listing.is_one() || arguments.verbose) return print_description(description, arguments.verbose);
    listing.print(adapter.name, one_line_about(description));
  };
  if (listing.is_one()) describe(read_adapter(arguments.tool.files.at(0), {.stop = stop}));
  const ordered_json errors = listing.is_one() ? ordered_json::array() : listing.read_each(describe);
  if (arguments.json) print_json({{"adapters", descriptions}, {"errors", errors}});
  if (!errors.empty()) throw InputError(concat(errors.size(), " of ", listing.size(), " can't be read as LoRAs"));
  return 0;
}

int lora_check(const Arguments& arguments, const std::stop_token& stop) {
  const Listing listing(arguments, stop);
  if (listing.is_one()) return check_one(arguments, stop);
  const bool allow_unmatched = arguments.options.allow_unmatched;
  const BaseModel model = *open_base_model(arguments.tool.model, arguments.options.qkv_order);
  const ModelMatcher matcher = model.matcher(known_names());
  ordered_json results = ordered_json::array();
  size_t fitting = 0;
  const ordered_json errors = listing.read_each([&](const AdapterFile& adapter) {
    const std::string target = target_of(adapter);
    ordered_json result{{"ok", false}, {"file", adapter.name}, {"model", target}};
    try {
      const ModelMatch match = match_alone(adapter, matcher, allow_unmatched);
      if (arguments.json) result = describe_match(adapter, matcher, match, allow_unmatched);
      if (!allow_unmatched) match.refuse_unmatched(adapter);
      ++fitting;
      const size_t left_out = match.unmatched.size() + match.skipped.size();
      listing.print(adapter.name, concat("fits; for ", target, left_out > 0 ? concat("; ", left_out, " unused") : ""));
    } catch (const InputError& cause) {
      result["error"] = cause.what();
      listing.print(adapter.name,
                    concat("does not fit; for ", target, "; ", Listing::without_name(adapter.name, cause.what())));
    }
    results.push_back(std::move(result));
  });
  if (arguments.json) print_json({{"ok", fitting == listing.size()}, {"adapters", results}, {"errors", errors}});
  if (fitting == listing.size()) return 0;
  throw InputError(concat(fitting, " of ", listing.size(), fitting == 1 ? " fits " : " fit ", model.name,
                          errors.empty() ? "" : concat(", and ", errors.size(), " can't be read")));
}

}  // namespace mutoscope::cli
