#include "adapters/tensor_names.h"

#include <algorithm>

namespace mutoscope {
namespace {

bool starts_like(std::string_view name, std::string_view mark) {
  const size_t hash = mark.find('#');
  if (!name.starts_with(mark.substr(0, hash))) return false;
  if (hash == std::string_view::npos) return true;
  const size_t after_number = name.find_first_not_of("0123456789", hash);
  return after_number != std::string_view::npos && name.substr(after_number).starts_with(mark.substr(hash + 1));
}

}  // namespace

std::string TensorNames::translate(std::string_view bare_name, Spelling spelling) const {
  const auto from = spelling == Spelling::original ? &Rename::diffusers : &Rename::original;
  const auto to = spelling == Spelling::original ? &Rename::original : &Rename::diffusers;
  const auto unanchored = [](std::string_view parts) { return parts.substr(parts.starts_with('^') ? 1 : 0); };
  std::string result;
  for (size_t start = 0; start < bare_name.size();) {
    const std::string_view rest = bare_name.substr(start);
    const auto rename = std::ranges::find_if(renames, [&](const Rename& candidate) {
      const std::string_view parts = unanchored(candidate.*from);
      const bool whole = rest.starts_with(parts) && (rest.size() == parts.size() || rest[parts.size()] == '.');
      return whole && (start == 0 || !(candidate.*from).starts_with('^'));
    });
    const std::string_view taken =
        rename == renames.end() ? rest.substr(0, rest.find('.')) : unanchored((*rename).*from);
    result.append(start == 0 ? "" : ".").append(rename == renames.end() ? taken : unanchored((*rename).*to));
    start += taken.size() + 1;
  }
  return result;
}

bool TensorNames::is_signature(std::string_view bare_name) const {
  return std::ranges::any_of(signatures, [bare_name](std::string_view mark) { return starts_like(bare_name, mark); });
}

}  // namespace mutoscope
