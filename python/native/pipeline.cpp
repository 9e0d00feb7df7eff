#include "mutoscope/pipeline.h"

#include <nanobind/ndarray.h>

#include "native.h"

namespace mutoscope::python {
namespace {

using namespace nb::literals;
// Valid during the callback.
using Floats = nb::ndarray<nb::numpy, const float>;

// These two give each field by its keyword.
void for_each_field(Options& options, const auto& visit) {
#define FIELD(name) visit(#name, options.name)
  FIELD(model), FIELD(backend), FIELD(type), FIELD(threads), FIELD(max_memory), FIELD(keep_loaded), FIELD(adapter_mode);
  FIELD(diffusion_model), FIELD(config), FIELD(vae), FIELD(t5xxl), FIELD(tokenizer), FIELD(high_noise_diffusion_model);
  FIELD(clip_vision), FIELD(audio_vae), FIELD(llm), FIELD(embeddings_connectors), FIELD(special_tokens);
#undef FIELD
}

void for_each_field(Request& request, const auto& visit) {
#define FIELD(name) visit(#name, request.name)
  FIELD(prompt), FIELD(negative_prompt), FIELD(width), FIELD(height), FIELD(frames), FIELD(fps);
  FIELD(steps), FIELD(high_noise_steps), FIELD(moe_boundary), FIELD(cfg_scale), FIELD(high_noise_cfg_scale);
  FIELD(flow_shift), FIELD(sampling_method), FIELD(sigmas), FIELD(seed);
  FIELD(audio_cfg_scale), FIELD(stg_scale), FIELD(stg_blocks), FIELD(modality_scale), FIELD(guidance_rescale);
  FIELD(upsampler), FIELD(stage_two_sigmas);
  FIELD(causal), FIELD(chunk_frames), FIELD(kv_window), FIELD(kv_sink), FIELD(kv_positions), FIELD(prompt_changes);
  FIELD(init_image), FIELD(end_image), FIELD(fit), FIELD(image_crf), FIELD(prefix_video);
  FIELD(cache_mode), FIELD(cache_threshold), FIELD(cache_warmup), FIELD(kv_budget), FIELD(kv_queries);
  FIELD(inputs), FIELD(output), FIELD(no_record);
#undef FIELD
}

bool read(nb::handle value, auto& field) { return nb::try_cast(value, field); }

bool read(nb::handle value, std::string& field) {
  Text text;
  if (!nb::try_cast(value, text)) return false;
  field = std::move(text.bytes);
  return true;
}

bool read(nb::handle value, std::optional<std::string>& field) { return read(value, field.emplace()); }

bool read(nb::handle value, std::vector<PromptChange>& field) {
  std::vector<std::pair<int64_t, Text>> changes;
  if (!nb::try_cast(value, changes)) return false;
  for (const auto& [frame, prompt] : changes) field.push_back({frame, prompt.bytes});
  return true;
}

template <typename Fields>
Fields from_keywords(const nb::dict& keywords) {
  Fields fields;
  for_each_field(fields, [&](const char* name, auto& field) {
    if (!keywords.contains(name) || read(keywords[name], field)) return;
    throw nb::type_error(nb::str("{} can't be {!r}").format(name, keywords[name]).c_str());
  });
  return fields;
}

// Of the video that a request would give.
struct Summary {
  int64_t frames;
  int64_t height;
  int64_t width;
  double fps;
  std::string line;
};

Summary summary_of(const Report& report) {
  return {report.frames, report.height, report.width, *report.settings.fps, report.summary};
}

Observer observer_of(const std::stop_source& stop, std::function<void(Text)> on_note,
                     std::function<void(std::string, double, int64_t)> on_progress,
                     std::function<void(Text)> on_summary) {
  return {.on_progress = [tell = std::move(on_progress)](const Progress& now) { tell(now.stage, now.done, now.total); },
          .on_note = [tell = std::move(on_note)](const std::string& note) { tell({note}); },
          .stop = stop.get_token(),
          .on_summary = [tell = std::move(on_summary)](const std::string& line) { tell({line}); }};
}

Floats view_of(std::span<const float> values, std::initializer_list<size_t> shape) {
  return Floats(values.data(), shape, nb::none());  // with an owner, nanobind makes no copy
}

void generate(Pipeline& pipeline, const Request& request, Observer observer,
              const std::function<void(int64_t, Floats)>& on_frame,
              const std::function<void(Floats, int64_t)>& on_sound) {
  observer.on_frame = [&](const Frame& frame) {
    const nb::gil_scoped_acquire gil;
    on_frame(frame.index, view_of(frame.rgb, {static_cast<size_t>(frame.height), static_cast<size_t>(frame.width), 3}));
  };
  observer.on_sound = [&](const Sound& sound) {
    const nb::gil_scoped_acquire gil;
    const auto channels = static_cast<size_t>(sound.channels);
    on_sound(view_of(sound.samples, {channels, sound.samples.size() / channels}), sound.rate);
  };
  pipeline.generate(request, observer);
}

std::vector<Text> texts_of(const std::vector<std::string>& strings) { return {strings.begin(), strings.end()}; }

void define_adapters(nb::module_& module) {
  nb::class_<Adapter>(module, "Adapter")
      .def_prop_ro("name", [](const Adapter& adapter) { return Text{adapter.name}; })
      .def_prop_ro("weights", [](const Adapter& adapter) { return texts_of(adapter.weights); })
      .def_prop_ro("skipped", [](const Adapter& adapter) { return texts_of(adapter.skipped); });
  nb::class_<Binding>(module, "Binding")
      .def(
          "__init__",
          [](Binding* self, const Adapter& adapter, std::vector<double> strengths, uint8_t experts, uint8_t stages,
             int64_t from_frame, std::optional<int64_t> until_frame) {
            new (self)
                Binding{adapter, std::move(strengths), Experts{experts}, Stages{stages}, from_frame, until_frame};
          },
          "adapter"_a, "strengths"_a, "experts"_a, "stages"_a, "from_frame"_a, "until_frame"_a.none());
}

template <typename Fields>
void define_fields(nb::module_& module, const char* name) {
  nb::class_<Fields>(module, name)
      .def(
          "__init__",
          [](Fields* self, const nb::dict& keywords) { new (self) Fields(from_keywords<Fields>(keywords)); },
          nb::sig("def __init__(self, keywords: dict[str, object]) -> None"));
}

}  // namespace

void define_pipeline(nb::module_& module) {
  define_adapters(module);
  define_fields<Options>(module, "Options");
  define_fields<Request>(module, "Request");
  nb::class_<Observer>(module, "Observer");  // NOLINT(bugprone-unused-raii)
  module.def("observer", &observer_of, "stop"_a, "on_note"_a, "on_progress"_a, "on_summary"_a);
  nb::class_<Summary>(module, "Summary")
      .def_ro("frames", &Summary::frames)
      .def_ro("height", &Summary::height)
      .def_ro("width", &Summary::width)
      .def_ro("fps", &Summary::fps)
      .def_ro("line", &Summary::line);

  nb::class_<Pipeline>(module, "Pipeline")
      .def(nb::init<const Options&, const Observer&>(), "options"_a, "observer"_a, WithoutGil())
      .def(
          "plan",
          [](Pipeline& self, const Request& request, const Observer& observer) {
            return summary_of(self.plan(request, observer));
          },
          "request"_a, "observer"_a, WithoutGil())
      .def("generate", &generate, "request"_a, "observer"_a, "on_frame"_a, "on_sound"_a, WithoutGil())
      .def(
          "add_adapter",
          [](Pipeline& self, const Text& path, bool allow_unmatched, const Observer& observer) {
            return self.add_adapter(path.bytes, {.allow_unmatched = allow_unmatched}, observer);
          },
          "path"_a, "allow_unmatched"_a, "observer"_a, WithoutGil())
      .def("remove_adapter", &Pipeline::remove_adapter, "adapter"_a, WithoutGil())
      .def("bind", &Pipeline::bind, "bindings"_a, WithoutGil());
}

}  // namespace mutoscope::python
