#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "adapters/tools.h"
#include "api/adapter_tools.h"
#include "api/tool_labels.h"
#include "commands.h"
#include "core/text.h"
#include "report.h"

namespace mutoscope::cli {
namespace {

using nlohmann::ordered_json;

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

// The tools wait on the disk more than on arithmetic, so they take a GPU only when asked to.
Ops tool_ops(Options options, const std::stop_token& stop) {
  if (options.backend == "auto") options.backend = "cpu";
  return ops_of(options, stop);
}

}  // namespace

int lora_merge(const Arguments& arguments, const std::stop_token& stop) {
  const ToolArguments& tool = arguments.tool;
  const DType dtype = save_dtype_named(tool.save_dtype);
  std::vector<Lora> loras = tool.lora_list ? parse_lora_list(*tool.lora_list) : std::vector<Lora>();
  for (const std::string& text : tool.files) loras.push_back(parse_lora(text));
  const std::optional<BaseModel> model = model_of(arguments);
  const std::vector<WeightedAdapter> adapters = relabelled_for_merging(read_weighted(loras, model, stop));
  Ops ops = tool_ops(arguments.options, stop);
  const ToolResult result =
      merge(ops, adapters, model, checked_rank(arguments.tool.rank), dtype, options_of(arguments));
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
  const std::optional<BaseModel> model = model_of(arguments);
  const std::vector<WeightedAdapter> adapters = read_weighted(arguments.request.loras, model, stop);
  Ops ops = tool_ops(arguments.options, stop);
  print_written(arguments, bake_labelled(ops, *model, adapters, options_of(arguments)), "changed");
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
