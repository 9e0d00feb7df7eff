#include <nanobind/ndarray.h>
#include <array>

#include "core/text.h"
#include "native.h"
#include "settings/table.h"

// Python's keywords come from the table of settings.
namespace mutoscope::python {
namespace {

bool read(nb::handle value, auto& field) { return nb::try_cast(value, field); }

bool read(nb::handle value, std::string& field) {
  Text text;
  if (!nb::try_cast(value, text)) return false;
  field = std::move(text.bytes);
  return true;
}

bool read(nb::handle value, std::optional<std::string>& field) { return read(value, field.emplace()); }

bool read(nb::handle value, std::vector<std::string>& field) {
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) return false;
  for (const nb::handle item : value) {
    if (!read(item, field.emplace_back())) return false;
  }
  return true;
}

bool read(nb::handle value, std::vector<PromptChange>& field) {
  std::vector<std::pair<int64_t, Text>> changes;
  if (!nb::try_cast(value, changes)) return false;
  for (const auto& [frame, prompt] : changes) field.push_back({frame, prompt.bytes});
  return true;
}

// A keyframe is (frame, path) or (frame, path, strength).
bool read(nb::handle value, std::vector<Keyframe>& field) {
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) return false;
  for (const nb::handle item : value) {
    if (!nb::isinstance<nb::list>(item) && !nb::isinstance<nb::tuple>(item)) return false;
    const size_t size = nb::len(item);
    Keyframe& keyframe = field.emplace_back();
    if (size < 2 || size > 3 || !read(item[0], keyframe.frame) || !read(item[1], keyframe.path)) return false;
    if (size == 3 && !read(item[2], keyframe.strength)) return false;
  }
  return true;
}

// A LoRA is a path, (path, strengths) or (path, strengths, blocks, layers). For a row that takes a frame, it is a
// (frame, LoRA) pair.
bool read_lora(nb::handle value, Lora& lora) {
  if (std::pair<int64_t, nb::object> timed; lora.from_frame) {
    if (!nb::try_cast(value, timed)) return false;
    lora.from_frame.reset();
    if (!read_lora(timed.second, lora)) return false;
    lora.from_frame = timed.first;
    return true;
  }
  if (read(value, lora.path)) return true;
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) return false;
  const size_t size = nb::len(value);
  if ((size != 2 && size != 4) || !read(value[0], lora.path)) return false;
  if (size == 4 && (!read(value[2], lora.blocks) || !read(value[3], lora.layers))) return false;
  return read(value[1], lora.strengths[0]) || (read(value[1], lora.strengths) && !lora.strengths.empty());
}

template <typename Owner>
bool read_row(const Row<Owner>& row, nb::handle value, Owner& owner) {
  return row.visit(owner, [&]<typename Field>(Field& field) {
    if constexpr (std::is_same_v<Field, std::vector<Lora>>) {
      if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) return false;
      for (const nb::handle item : value) {
        if (!read_lora(item, field.emplace_back(row.lora))) return false;
      }
      return true;
    } else {
      return read(value, field);
    }
  });
}

template <typename Owner>
Owner from_keywords(const nb::dict& keywords, std::span<const Row<Owner>> rows) {
  Owner owner;
  for (const Row<Owner>& row : rows) {
    const nb::str name(row.name.data(), row.name.size());
    if (keywords.contains(name) && !read_row(row, keywords[name], owner))
      throw nb::type_error(nb::str("{} can't be {!r}").format(name, keywords[name]).c_str());
  }
  return owner;
}

// The annotations are in the order of Row::Field.
constexpr std::array kAnnotations{"bool",
                                  "int",
                                  "int",
                                  "str",
                                  "int | None",
                                  "float | None",
                                  "str | None",
                                  "Sequence[int] | None",
                                  "Sequence[float] | None",
                                  "Sequence[tuple[int, str]] | None",
                                  "Sequence[Lora] | None",
                                  "Sequence[StrPath] | None",
                                  "Sequence[tuple[int, StrPath] | tuple[int, StrPath, float]] | None"};

template <typename Owner>
std::string annotation_of(const Row<Owner>& row) {
  std::string plain = kAnnotations.at(row.field.index());
  if (row.lora.from_frame) return "Sequence[tuple[int, Lora]] | None";
  if (plain == "str" && row.type != SettingType::value) return "StrPath | None";
  if (row.choices.empty()) return plain;
  std::string names;
  for (const Choice& choice : row.choices) names += concat(names.empty() ? "\"" : ", \"", choice.name, "\"");
  return concat("Literal[", names, "]", plain.ends_with("None") ? " | None" : "");
}

// The result pairs each keyword with its type annotation.
template <typename Owner>
std::vector<std::pair<std::string, std::string>> keywords_of(std::span<const Row<Owner>> rows) {
  std::vector<std::pair<std::string, std::string>> keywords;
  for (const Row<Owner>& row : rows) keywords.emplace_back(row.name, annotation_of(row));
  return keywords;
}

template <typename Owner>
void define_fields(nb::module_& module, const char* name, std::span<const Row<Owner>> rows) {
  nb::class_<Owner>(module, name)
      .def(
          "__init__",
          [rows](Owner* self, const nb::dict& keywords) { new (self) Owner(from_keywords(keywords, rows)); },
          nb::sig("def __init__(self, keywords: dict[str, object]) -> None"))
      .def_static("keywords", [rows] { return keywords_of(rows); });
}

}  // namespace

void define_keywords(nb::module_& module) {
  define_fields(module, "Options", all_options());
  define_fields(module, "Request", all_settings());
}

Text spelled(const Message& message) {
  Text text;
  for (const Message::Part& part : message.parts) text.bytes += part.setting.empty() ? part.text : part.setting;
  return text;
}

}  // namespace mutoscope::python
