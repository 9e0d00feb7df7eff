#include <algorithm>

#include "api/preset_changes.h"
#include "api/remake.h"
#include "batch/run_batch.h"
#include "mutoscope/resume.h"
#include "native.h"

// These bindings are for presets, records, stopped runs and batches.
namespace mutoscope::python {
namespace {

using namespace nb::literals;

// Python sees a Setup as this pair.
using Fields = std::pair<Options, Request>;

Fields fields_of(Setup setup) { return {std::move(setup.options), std::move(setup.request)}; }

void define_bases(nb::module_& module) {
  nb::class_<Changes>(module, "Changes")
      .def(
          "__init__",
          [](Changes* self, const Options& options, const Request& request, const std::vector<std::string>& names) {
            new (self) Changes{{options, request}, {names.begin(), names.end()}};
          },
          "options"_a, "request"_a, "names"_a)
      .def_prop_ro("values", [](const Changes& changes) { return fields_of(changes.values); });
  nb::class_<Preset>(module, "Preset")
      .def_prop_ro("name", [](const Preset& preset) { return Text{preset.name}; })
      .def_ro("title", &Preset::title)
      .def_ro("needs", &Preset::needs)
      .def_ro("download_bytes", &Preset::download_bytes)
      .def_ro("memory_bytes", &Preset::memory_bytes)
      .def(
          "changed",
          [](const Preset& preset, const Changes& changes) { return fields_of(changed_preset(preset, changes)); },
          "changes"_a, WithoutGil())
      .def("check_needs", &check_needs, "request"_a);
  module.def("presets", &presets, "observer"_a, WithoutGil());
  module.def("find_preset", [](const Text& name) { return find_preset(name.bytes); }, "name"_a, WithoutGil());
  module.def(
      "remake",
      [](const Text& video, const Changes& changes, const Observer& observer) {
        return fields_of(remake_of(video.bytes, changes, observer));
      },
      "video"_a, "changes"_a, "observer"_a, WithoutGil());
  module.def(
      "stopped_job",
      [](const Text& output, const Changes& changes) { return fields_of(changed(stopped_job(output.bytes), changes)); },
      "output"_a, "changes"_a, WithoutGil());
}

std::vector<std::string> strings_of(const std::vector<Text>& texts) {
  std::vector<std::string> strings(texts.size());
  std::ranges::transform(texts, strings.begin(), &Text::bytes);
  return strings;
}

// The batch starts from `preset`, or from the record of `video`, if either is given.
std::vector<TakeResult> run_takes(const Changes& typed, const std::optional<Preset>& preset, const Text& video,
                                  int64_t batch_count, const std::vector<Text>& prompts,
                                  const std::vector<std::pair<std::string, std::vector<Text>>>& sweeps,
                                  const Text& grid, const Observer& observer) {
  Batch batch{.batch_count = batch_count, .prompts = strings_of(prompts), .grid = grid.bytes};
  for (const auto& [name, values] : sweeps) batch.sweeps.push_back({name, strings_of(values)});
  const auto on_base = [&](const Changes& changes, const Observer& listener) {
    if (preset) return changed_preset(*preset, changes, listener.stop);
    return video.bytes.empty() ? changes.values : remake_of(video.bytes, changes, listener);
  };
  const Setup setup = on_base(typed, observer);
  if (preset) check_needs(*preset, with_swept_files(setup.request, batch));
  const auto revised = [&](const Changes& swept) { return on_base(with_swept(typed, swept), {.stop = observer.stop}); };
  BatchReport report = run_batch(
      {{.options = setup.options, .downloads = observer}, setup.request, batch, {video.bytes}, revised}, observer, {});
  if (report.grid_error) observer.on_message(*report.grid_error);
  return std::move(report.takes);
}

void define_batches(nb::module_& module) {
  nb::class_<TakeResult>(module, "Take")
      .def_prop_ro("number", [](const TakeResult& result) { return result.take.number; })
      .def_prop_ro("label", [](const TakeResult& result) { return Text{result.take.label}; })
      .def_prop_ro("output",
                   [](const TakeResult& result) { return Text{result.report ? result.report->settings.output : ""}; })
      .def_prop_ro("error", [](const TakeResult& result) { return result.error ? spelled(*result.error) : Text(); });
  module.def("batch", &run_takes, "changes"_a, "preset"_a.none(), "video"_a, "batch_count"_a, "prompts"_a, "sweeps"_a,
             "grid"_a, "observer"_a, WithoutGil());
}

}  // namespace

void define_setups(nb::module_& module) {
  define_bases(module);
  define_batches(module);
}

}  // namespace mutoscope::python
