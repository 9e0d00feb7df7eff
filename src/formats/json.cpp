#include "formats/json.h"

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// Real documents nest a few levels. The limit keeps recursive readers off the end of the stack.
bool nests_too_deep(std::string_view text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth >= 0 && depth <= kDeepest; ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++i;
    if (!in_string && (c == '[' || c == '{')) ++depth;
    if (!in_string && (c == ']' || c == '}')) --depth;
  }
  return depth > kDeepest;
}

}  // namespace

struct Json::Document {
  nlohmann::json root;
  std::string source;
};

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string key)
    : document_(std::move(document)), value_(value), key_(std::move(key)) {}

Json Json::parse(const File& file) {
  file.refuse_failed_download();
  if (file.contents().starts_with("\xff\xfe") || file.contents().starts_with("\xfe\xff")) {
    file.refuse("is UTF-16 text. Save it as UTF-8");
  }
  return parse(file.contents(), file.name());
}

Json Json::parse(std::string_view text, std::string source) {
  const auto invalid = [&source](std::string_view cause) {
    return InputError(concat(source, ": invalid JSON (", cause, "). Repair it or download it again"));
  };
  if (text.empty()) throw invalid("it is empty");
  if (nests_too_deep(text)) throw invalid("it is nested too deeply");
  try {
    auto document = std::make_shared<const Document>(nlohmann::json::parse(text), source);
    const nlohmann::json* root = &document->root;
    return {std::move(document), root, ""};
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size()) throw invalid("it is truncated");
    throw invalid(concat("line ", 1 + std::ranges::count(text.substr(0, error.byte), '\n'), ", byte ", error.byte));
  } catch (const nlohmann::json::out_of_range&) {
    throw invalid("a number is too large");
  }
}

Json::operator bool() const { return value_ != nullptr && !value_->is_null(); }

bool Json::is_object() const { return *this && value_->is_object(); }

void Json::require(const char* wanted) const {
  if (string_or(wanted) != wanted) refuse(std::string("must be ") + wanted);
}

void Json::require(bool wanted) const {
  if (boolean_or(wanted) != wanted) refuse(wanted ? "must be true" : "is not supported. Set it to false");
}

bool Json::is_list() const { return *this && value_->is_array(); }

bool Json::is_string() const { return *this && value_->is_string(); }

Json Json::operator[](std::string_view key) const {
  std::string path = key_.empty() ? std::string(key) : key_ + "." + std::string(key);
  if (!*this) return {document_, nullptr, std::move(path)};
  expect(is_object(), "an object");
  const auto member = value_->find(key);
  return {document_, member == value_->end() ? nullptr : &*member, std::move(path)};
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  expect(is_object(), "an object");
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& member : value_->items()) members.emplace_back(member.key(), (*this)[member.key()]);
  return members;
}

size_t Json::size() const {
  expect(is_list(), "a list");
  return value_->size();
}

Json Json::at(size_t index) const {
  return {document_, index < size() ? &(*value_)[index] : nullptr, key_ + "[" + std::to_string(index) + "]"};
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  items.reserve(size());
  for (size_t i = 0; i < size(); ++i) items.push_back(at(i));
  return items;
}

std::string Json::string() const {
  expect(is_string(), "a string");
  return value_->get<std::string>();
}

bool Json::boolean() const {
  expect(*this && value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double Json::number() const {
  expect(*this && value_->is_number(), "a number");
  return value_->get<double>();
}

int64_t Json::integer(int64_t least, int64_t most) const {
  expect(*this && value_->is_number_integer(), "a whole number");
  const auto value = value_->get<int64_t>();
  const bool wrapped = value_->is_number_unsigned() && value < 0;
  if (wrapped || value < least || value > most) {
    refuse(concat("is ", value_->dump(), ", but must be from ", least, " to ", most));
  }
  return value;
}

void Json::refuse(std::string_view cause) const {
  throw InputError(concat(document_->source, ": ", key_.empty() ? "the JSON" : quote(key_), " ", cause));
}

void Json::expect(bool holds, std::string_view kind) const {
  if (!holds) refuse(*this ? concat("must be ", kind) : "is missing");
}

}  // namespace mutoscope
