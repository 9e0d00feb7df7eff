#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace mutoscope {

// A Unicode regular expression. A bad pattern, or one that takes too long on some text, throws an InputError.
class Regex {
 public:
  enum class Syntax : uint8_t { perl, literal };

  explicit Regex(std::string pattern, Syntax syntax = Syntax::perl);

  bool is_in(std::string_view text) const;
  // Replaces every match that is not empty.
  std::string replace(std::string_view text, const std::function<std::string(std::string_view match)>& with) const;

 private:
  std::string pattern_;
  std::shared_ptr<void> code_;
};

// A pattern that matches just this text.
std::string escape_for_regex(std::string_view text);

}  // namespace mutoscope
