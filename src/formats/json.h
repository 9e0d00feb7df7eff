#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/file.h"

namespace mutoscope {

// A value in a JSON document that someone else wrote. Asking for what it doesn't hold throws an InputError that names
// the file and the key, so a reader states what it needs and checks nothing by hand. Null counts as absent.
class Json {
 public:
  static Json parse(const File& file);
  static Json parse(std::string_view text, std::string source);

  explicit operator bool() const;
  bool is_object() const;
  bool is_list() const;
  bool is_string() const;

  // An object's member, which may be absent.
  Json operator[](std::string_view key) const;
  std::vector<std::pair<std::string, Json>> members() const;
  // An array's length and items.
  size_t size() const;
  Json at(size_t index) const;
  std::vector<Json> items() const;

  std::string string() const;
  bool boolean() const;
  double number() const;
  int64_t integer(int64_t least, int64_t most) const;
  // A width or a count: positive, and small enough that the product of three can't overflow.
  int64_t dimension() const { return integer(1, int64_t{1} << 20); }

  std::string string_or(std::string fallback) const { return *this ? string() : std::move(fallback); }
  bool boolean_or(bool fallback) const { return *this ? boolean() : fallback; }
  double number_or(double fallback) const { return *this ? number() : fallback; }
  int64_t dimension_or(int64_t fallback) const { return *this ? dimension() : fallback; }

  // These refuse any other value, but not an absent one.
  void require(const char* wanted) const;
  void require(bool wanted) const;

  // Throws "FILE: 'KEY' CAUSE".
  [[noreturn]] void refuse(std::string_view cause) const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string key);
  void expect(bool holds, std::string_view kind) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;  // null if absent
  std::string key_;
};

}  // namespace mutoscope
