#include "mutoscope/pipeline.h"

#include <nanobind/ndarray.h>

#include "native.h"

namespace mutoscope::python {
namespace {

using namespace nb::literals;
// The array is valid only during the callback.
using Floats = nb::ndarray<nb::numpy, const float>;

// A Summary holds what is known of a video before it is made.
struct Summary {
  int64_t frames;
  int64_t height;
  int64_t width;
  double fps;
  std::string line;
  Text prompt;
};

Observer observer_of(const std::stop_source& stop, std::function<void(Text)> on_note,
                     std::function<void(std::string, double, int64_t, std::optional<double>)> on_progress,
                     std::function<void(Text)> on_summary) {
  return {.on_progress = [tell = std::move(on_progress)](
                             const Progress& now) { tell(now.stage, now.done, now.total, now.seconds_left); },
          .on_note = [tell = on_note](const std::string& note) { tell({note}); },
          .stop = stop.get_token(),
          .on_summary = [tell = std::move(on_summary)](const std::string& line) { tell({line}); },
          .on_message = [tell = std::move(on_note)](const Message& note) { tell(spelled(note)); }};
}

Floats view_of(std::span<const float> values, std::initializer_list<size_t> shape) {
  return Floats(values.data(), shape, nb::none());  // Given an owner, nanobind makes no copy.
}

using OnPlan = std::function<void(Summary)>;
using OnFrame = std::function<void(int64_t, Floats)>;
using OnSound = std::function<void(Floats, int64_t)>;

// The callbacks must outlive the result.
Observer watching(Observer observer, const OnPlan& on_plan, const OnFrame& on_frame, const OnSound& on_sound) {
  observer.on_plan = [&](const Report& report) {
    on_plan({report.frames,
             report.height,
             report.width,
             report.settings.fps.value_or(0),
             report.summary,
             {report.settings.prompt}});
  };
  observer.on_frame = [&](const Frame& frame) {
    const nb::gil_scoped_acquire gil;
    on_frame(frame.index, view_of(frame.rgb, {static_cast<size_t>(frame.height), static_cast<size_t>(frame.width), 3}));
  };
  observer.on_sound = [&](const Sound& sound) {
    const nb::gil_scoped_acquire gil;
    const auto channels = static_cast<size_t>(sound.channels);
    on_sound(view_of(sound.samples, {channels, sound.samples.size() / channels}), sound.rate);
  };
  return observer;
}

void generate(Pipeline& pipeline, const Request& request, const Observer& observer, const OnPlan& on_plan,
              const OnFrame& on_frame, const OnSound& on_sound) {
  pipeline.generate(request, watching(observer, on_plan, on_frame, on_sound));
}

void generate_one(const Options& options, const Request& request, const Observer& observer, const OnPlan& on_plan,
                  const OnFrame& on_frame, const OnSound& on_sound) {
  generate_once(options, request, watching(observer, on_plan, on_frame, on_sound));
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
             int64_t from_frame, std::optional<int64_t> until_frame, std::vector<int64_t> blocks,
             std::vector<std::string> layers) {
            new (self) Binding{adapter,    std::move(strengths), Experts{experts},  Stages{stages},
                               from_frame, until_frame,          std::move(blocks), std::move(layers)};
          },
          "adapter"_a, "strengths"_a, "experts"_a, "stages"_a, "from_frame"_a, "until_frame"_a.none(), "blocks"_a,
          "layers"_a);
}

}  // namespace

void define_pipeline(nb::module_& module) {
  define_adapters(module);
  define_keywords(module);
  nb::class_<Observer>(module, "Observer");  // NOLINT(bugprone-unused-raii)
  module.def("observer", &observer_of, "stop"_a, "on_note"_a, "on_progress"_a, "on_summary"_a);
  nb::class_<Summary>(module, "Summary")
      .def_ro("frames", &Summary::frames)
      .def_ro("height", &Summary::height)
      .def_ro("width", &Summary::width)
      .def_ro("fps", &Summary::fps)
      .def_ro("line", &Summary::line)
      .def_ro("prompt", &Summary::prompt);
  module.def("generate", &generate_one, "options"_a, "request"_a, "observer"_a, "on_plan"_a, "on_frame"_a, "on_sound"_a,
             WithoutGil());

  nb::class_<Pipeline>(module, "Pipeline")
      .def(nb::init<const Options&, const Observer&>(), "options"_a, "observer"_a, WithoutGil())
      .def("generate", &generate, "request"_a, "observer"_a, "on_plan"_a, "on_frame"_a, "on_sound"_a, WithoutGil())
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
