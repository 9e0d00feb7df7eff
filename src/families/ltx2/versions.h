#pragma once

#include <optional>
#include <string>

#include "model_files/labels.h"
#include "model_files/model_folder.h"

// These functions tell apart the releases of LTX-2, whose tensors are nearly or wholly the same.
namespace mutoscope::ltx2 {

inline const char* release_name(bool is_2_5) { return is_2_5 ? "LTX-2.5" : "LTX-2.3"; }

// These results are true for LTX-2.5, false for LTX-2.3, and empty if nothing tells which it is. The connectors and the
// projection have the same tensors in both.
std::optional<Clue<bool>> are_connectors_of_2_5(const Checkpoint& weights);
std::optional<bool> is_named_2_5(std::string_view name);

// The result is a version such as "2.6" if the weights state a later one than 2.5, and is otherwise empty.
std::optional<std::string> later_ltx_version(const Checkpoint& weights);
void refuse_later_ltx(const Checkpoint& weights);

// `part` names a file and says what it is. The text side of a model is trained together with its transformer.
[[noreturn]] void refuse_other_release(const std::string& part, const ModelFolder& model, const std::string& remedy);
bool is_2_5(const ModelFolder& model);

// The result is true for the distilled transformer, false for the dev one, and empty if nothing tells which it is.
std::optional<Clue<bool>> is_distilled_ltx(const Checkpoint& weights);

}  // namespace mutoscope::ltx2
