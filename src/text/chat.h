#pragma once

#include <string>
#include <string_view>

#include "formats/folder.h"

namespace mutoscope {

// What a Qwen3 folder's chat template makes of a system message and a user's, with thinking turned off where it can be.
// The templates are Jinja programs, but that much of them is always ChatML. They differ only in how the answer opens.
class ChatTemplate {
 public:
  // Refuses a folder whose template is missing or is not ChatML.
  explicit ChatTemplate(const Folder& folder);

  std::string render(std::string_view system, std::string_view user) const;
  // What follows the model's thoughts. It is empty if they have not ended.
  std::string_view answer_in(std::string_view reply) const;

 private:
  std::string_view opening_;
};

}  // namespace mutoscope
