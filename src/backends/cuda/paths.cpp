#include "backends/cuda/paths.h"

#include <algorithm>

#include "core/text.h"

namespace mutoscope::cuda {

void Paths::report(const std::string& fault) {
  faults_.push_back(fault);
  backend_.note(fault + ", so a slower path runs");
}

void Paths::report_refusal(std::string_view library, const std::string& work, const Tensor& operand,
                           std::string_view reason) {
  refusals_ += 1;
  if (std::ranges::count(refused_work_, work) > 0) return;
  refused_work_.push_back(work);
  report(concat(library, " refused ", work, " on ", to_string(operand.shape()), " in ", name_of(operand.dtype()), " (",
                reason, ")"));
}

}  // namespace mutoscope::cuda
