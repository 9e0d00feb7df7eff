#include <algorithm>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "adapters/match.h"
#include "adapters/tools.h"
#include "api/adapter_tools.h"
#include "api/tool_labels.h"
#include "commands.h"
#include "core/text.h"
#include "model_files/lora_labels.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

using nlohmann::ordered_json;

std::vector<WeightedAdapter> read_all(const std::vector<Lora>& loras, const std::stop_token& stop) {
  if (loras.empty()) throw InputError("no LoRA is given. Name at least one file");
  std::vector<WeightedAdapter> adapters;
  for (const Lora& lora : loras) {
    if (lora.strengths.size() > 1)
      throw InputError(lora.path + ": a strength for each step means something only to `generate`. Give one");
    adapters.push_back(
        {read_adapter(lora.path, {.stop = stop}), static_cast<float>(lora.strengths[0]), aim_of(lora.experts)});
  }
  return adapters;
}

ToolOptions options_of(const Arguments& arguments) {
  return {known_names(), arguments.request.output, arguments.options.allow_unmatched, arguments.options.threads,
          [](const std::string& text) { std::cerr << "note: " << text << '\n'; }};
}

std::optional<BaseModel> model_of(const Arguments& arguments) {
  return open_base_model(arguments.tool.model, arguments.options.qkv_order);
}

void print_written(const Arguments& arguments, const ToolResult& result, std::string_view layers) {
  std::cout << "wrote " << arguments.request.output << " (" << result.tensors << " tensors, " << result.layers << " "
            << layers << ")\n";
  if (!arguments.tool.rank) return;
  std::cout << std::setprecision(3) << "relative error at rank " << *arguments.tool.rank << ": " << result.error;
  if (!result.worst_layer.empty()) std::cout << "; worst " << result.worst_error << ", in " << result.worst_layer;
  std::cout << '\n';
}

template <typename Value>
std::string listed(const ordered_json& values) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(values.size(), kShown); ++i)
    text += concat(i > 0 ? ", " : "", values[i].get<Value>());
  return values.size() > kShown ? concat(text, " ... ", values.back().get<Value>()) : text;
}

void print_description(const ordered_json& description, bool with_layers) {
  const auto line = [](std::string_view label, const std::string& text) {
    if (!text.empty()) std::cout << "  " << std::left << std::setw(9) << label << " " << text << '\n';
  };
  std::cout << description["file"].get<std::string>() << '\n';
  line("dialect", description["dialect"]);
  line("family", description["family"]);
  for (const auto& kind : description["kinds"].items()) line("layers", concat(kind.value().dump(), " ", kind.key()));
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

// The tools wait on the disk more than on arithmetic, so they take a GPU only when asked to.
Ops tool_ops(Options options, const std::stop_token& stop) {
  if (options.backend == "auto") options.backend = "cpu";
  return ops_of(options, stop);
}

}  // namespace

int lora_inspect(const Arguments& arguments, const std::stop_token& stop) {
  ordered_json descriptions = ordered_json::array();
  for (const std::string& path : arguments.tool.files)
    descriptions.push_back(describe_adapter(read_adapter(path, {.stop = stop})));
  if (arguments.json) {
    print_json({{"adapters", descriptions}});
  } else {
    for (const ordered_json& description : descriptions) print_description(description, arguments.verbose);
  }
  return 0;
}

int lora_check(const Arguments& arguments, const std::stop_token& stop) {
  const AdapterFile adapter = read_adapter(arguments.tool.files.at(0), {.stop = stop});
  const BaseModel model = *model_of(arguments);
  ModelMatcher matcher = model.matcher(known_names());
  ModelMatch match = matcher.match(adapter);
  match.leave_out_text_tables(adapter, arguments.options.allow_unmatched);
  if (arguments.json) print_json(describe_match(adapter, matcher, match, arguments.options.allow_unmatched));
  if (!arguments.options.allow_unmatched) match.refuse_unmatched(adapter);
  for (const std::string& note : match.notes(adapter)) options_of(arguments).note(note);
  if (arguments.json) return 0;
  std::cout << adapter.name << " fits: it changes ";
  for (const char* separator = ""; const auto& [kind, own] : match.networks) {
    std::cout << std::exchange(separator, ", ") << own.patches.size() << " of "
              << model.find(kind)->checkpoint.tensors.size() << " tensors in " << name_of(kind);
  }
  std::cout << '\n';
  return 0;
}

int lora_merge(const Arguments& arguments, const std::stop_token& stop) {
  const ToolArguments& tool = arguments.tool;
  const DType dtype = save_dtype_named(tool.save_dtype);
  std::vector<Lora> loras = tool.lora_list ? parse_lora_list(*tool.lora_list) : std::vector<Lora>();
  for (const std::string& text : tool.files) loras.push_back(parse_lora(text));
  const std::vector<WeightedAdapter> adapters = relabelled_for_merging(read_all(loras, stop));
  Ops ops = tool_ops(arguments.options, stop);
  const ToolResult result =
      merge(ops, adapters, model_of(arguments), checked_rank(arguments.tool.rank), dtype, options_of(arguments));
  print_written(arguments, result, "layers");
  // ai-toolkit reads this last line.
  ordered_json summary{{"ok", true},
                       {"output", arguments.request.output},
                       {"num_loras", adapters.size()},
                       {"num_keys", result.tensors},
                       {"save_dtype", tool.save_dtype},
                       {"device", tool.device}};
  if (tool.rank) summary["relative_error"] = result.error;
  print_json(summary);
  return 0;
}

int lora_bake(const Arguments& arguments, const std::stop_token& stop) {
  if (arguments.request.loras.empty()) throw InputError("--lora is required. See `mutoscope lora bake --help`");
  const std::vector<WeightedAdapter> adapters = read_all(arguments.request.loras, stop);
  Ops ops = tool_ops(arguments.options, stop);
  print_written(arguments, bake_labelled(ops, *model_of(arguments), adapters, options_of(arguments)), "changed");
  return 0;
}

int lora_convert(const Arguments& arguments, const std::stop_token& stop) {
  const ToolArguments& tool = arguments.tool;
  const AdapterFile adapter = read_adapter(tool.files.at(0), {.stop = stop});
  Ops ops = tool_ops(arguments.options, stop);
  print_written(arguments, convert_adapter(ops, adapter, model_of(arguments), tool.dialect, options_of(arguments)),
                "layers");
  return 0;
}

int lora_extract(const Arguments& arguments, const std::stop_token& stop) {
  const BaseModel base = *model_of(arguments);
  const BaseModel tuned = *open_base_model(arguments.tool.tuned, arguments.options.qkv_order);
  Ops ops = tool_ops(arguments.options, stop);
  print_written(arguments, extract(ops, base, tuned, checked_rank(arguments.tool.rank), options_of(arguments)),
                "layers");
  return 0;
}

}  // namespace mutoscope::cli
