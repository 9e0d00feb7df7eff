#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <string>
#include <string_view>

#include "mutoscope/message.h"

// mutoscope._native wraps the library as it is, and releases the GIL. mutoscope/_calls.py handles threads and Ctrl-C.
namespace mutoscope::python {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Text holds a file's name, or a message that contains one. Neither needs to be UTF-8.
struct Text {
  std::string bytes;
};

// The result calls each setting by its Python keyword.
Text spelled(const Message& message);

void define_keywords(nb::module_& module);
void define_pipeline(nb::module_& module);
void define_setups(nb::module_& module);
void define_tools(nb::module_& module);

}  // namespace mutoscope::python

template <>
struct nanobind::detail::type_caster<mutoscope::python::Text> {
  NB_TYPE_CASTER(mutoscope::python::Text, const_name("str"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const auto encoded = steal<bytes>(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.bytes.assign(encoded.c_str(), encoded.size());
    return true;
  }

  static handle from_cpp(const Value& text, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(text.bytes.data(), std::ssize(text.bytes), "surrogateescape");
  }
};
