#include <nanobind/stl/tuple.h>
#include <nlohmann/json.hpp>

#include "api/adapter_tools.h"
#include "api/tool_labels.h"
#include "backends/select.h"
#include "mutoscope/pipeline.h"
#include "native.h"

namespace mutoscope::python {
namespace {

using namespace nb::literals;
// Each LoRA has its path, strength, blocks and layers.
using WeightedPaths = std::vector<std::tuple<Text, double, std::vector<int64_t>, std::vector<std::string>>>;

std::string text_of(const nlohmann::ordered_json& object) {
  return object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

BaseModel required_model(const Text& path, const std::string& qkv_order = "auto") {
  if (path.bytes.empty()) throw InputError("the model's path is empty");
  return *open_base_model(path.bytes, qkv_order);
}

void add_loras(const WeightedPaths& paths, Experts experts, std::vector<Lora>& loras) {
  for (const auto& [path, strength, blocks, layers] : paths)
    loras.push_back(
        {.path = path.bytes, .strengths = {strength}, .experts = experts, .blocks = blocks, .layers = layers});
}

Ops ops_for(const Observer& observer) {
  Ops ops = create_ops("cpu", "auto", 0);
  ops.watch(observer.stop);
  return ops;
}

ToolOptions options_of(const Text& output, bool allow_unmatched, const Observer& observer) {
  if (output.bytes.empty()) throw InputError("the output's path is empty");
  return {.known_names = known_names(),
          .output = output.bytes,
          .allow_unmatched = allow_unmatched,
          .note = observer.on_note};
}

std::string inspect_file(const Text& path, const Observer& observer) {
  return text_of(describe_adapter(read_adapter(path.bytes, {.stop = observer.stop})));
}

std::string check_file(const Text& path, const Text& model, bool allow_unmatched, const Observer& observer) {
  const AdapterFile adapter = read_adapter(path.bytes, {.stop = observer.stop});
  const BaseModel base = required_model(model);
  ModelMatcher matcher = base.matcher(known_names());
  ModelMatch match = matcher.match(adapter);
  match.leave_out_text_tables(adapter, allow_unmatched);
  if (!allow_unmatched) match.refuse_unmatched(adapter);
  return text_of(describe_match(adapter, matcher, match, allow_unmatched));
}

ToolResult merge_files(const WeightedPaths& paths, const Text& output, const Text& model, std::optional<int64_t> rank,
                       const std::string& save_dtype, bool allow_unmatched, const std::string& qkv_order,
                       const Observer& observer) {
  std::vector<Lora> loras;
  add_loras(paths, Experts::both, loras);
  const std::optional<BaseModel> base = open_base_model(model.bytes, qkv_order);
  Ops ops = ops_for(observer);
  return merge(ops, relabelled_for_merging(read_weighted(loras, base, observer.stop)), base, checked_rank(rank),
               save_dtype_named(save_dtype), options_of(output, allow_unmatched, observer));
}

ToolResult bake_files(const WeightedPaths& paths, const WeightedPaths& high_noise, const WeightedPaths& low_noise,
                      const Text& output, const Text& model, bool allow_unmatched, const std::string& qkv_order,
                      const Observer& observer) {
  std::vector<Lora> loras;
  add_loras(paths, Experts::both, loras);
  add_loras(high_noise, Experts::high_noise, loras);
  add_loras(low_noise, Experts::low_noise, loras);
  const std::optional<BaseModel> base = required_model(model, qkv_order);
  Ops ops = ops_for(observer);
  return bake_labelled(ops, *base, read_weighted(loras, base, observer.stop),
                       options_of(output, allow_unmatched, observer));
}

ToolResult convert_file(const Text& path, const Text& output, const Text& model, const std::string& dialect,
                        bool allow_unmatched, const std::string& qkv_order, const Observer& observer) {
  Ops ops = ops_for(observer);
  return convert_adapter(ops, read_adapter(path.bytes, {.stop = observer.stop}),
                         open_base_model(model.bytes, qkv_order), dialect,
                         options_of(output, allow_unmatched, observer));
}

ToolResult extract_file(const Text& base, const Text& tuned, const Text& output, int64_t rank,
                        const std::string& qkv_order, const Observer& observer) {
  Ops ops = ops_for(observer);
  return extract(ops, required_model(base, qkv_order), required_model(tuned, qkv_order), checked_rank(rank),
                 options_of(output, false, observer));
}

}  // namespace

void define_tools(nb::module_& module) {
  nb::class_<ToolResult>(module, "ToolResult")
      .def_ro("layers", &ToolResult::layers)
      .def_ro("tensors", &ToolResult::tensors)
      .def_ro("error", &ToolResult::error);
  module.def("inspect", &inspect_file, "path"_a, "observer"_a, WithoutGil());
  module.def("check", &check_file, "path"_a, "model"_a, "allow_unmatched"_a, "observer"_a, WithoutGil());
  module.def("merge", &merge_files, "paths"_a, "output"_a, "model"_a, "rank"_a.none(), "save_dtype"_a,
             "allow_unmatched"_a, "qkv_order"_a, "observer"_a, WithoutGil());
  module.def("bake", &bake_files, "paths"_a, "high_noise"_a, "low_noise"_a, "output"_a, "model"_a, "allow_unmatched"_a,
             "qkv_order"_a, "observer"_a, WithoutGil());
  module.def("convert", &convert_file, "path"_a, "output"_a, "model"_a, "dialect"_a, "allow_unmatched"_a, "qkv_order"_a,
             "observer"_a, WithoutGil());
  module.def("extract", &extract_file, "base"_a, "tuned"_a, "output"_a, "rank"_a, "qkv_order"_a, "observer"_a,
             WithoutGil());
}

}  // namespace mutoscope::python
