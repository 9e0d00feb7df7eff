#include <stop_token>

#include "mutoscope/error.h"
#include "native.h"
#include "platform/machine.h"

namespace mutoscope::python {
namespace {

void set_error(const char* name, const Error& error) {
  const nb::object type = nb::module_::import_("mutoscope._errors").attr(name);
  const nb::object raised = type(spelled(error.message()));
  if (!error.message().setting.empty()) raised.attr("setting") = Text{error.message().setting};
  PyErr_SetObject(type.ptr(), raised.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    set_error("InputError", error);
  } catch (const Cancelled& error) {
    set_error("Cancelled", error);
  } catch (const Error& error) {
    set_error("RunError", error);
  }
}

}  // namespace
}  // namespace mutoscope::python

NB_MODULE(_native, module) {  // NOLINT: the macro's names are nanobind's
  using namespace mutoscope::python;
  nb::set_leak_warnings(false);  // A daemon thread may hold a pipeline at exit.
  nb::register_exception_translator(translate);

  nb::class_<std::stop_source>(module, "Stop")
      .def(nb::init<>())
      .def("request", [](const std::stop_source& stop) { stop.request_stop(); })
      .def("is_requested", [](const std::stop_source& stop) { return stop.stop_requested(); });
  module.def("version", [] { return MUTOSCOPE_VERSION; });
  module.def("available_memory", &mutoscope::available_memory);
  define_pipeline(module);
  define_setups(module);
  define_tools(module);
}
