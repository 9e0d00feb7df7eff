#pragma once

#include <set>
#include <string>

#include "backends/backend.h"
#include "core/text.h"

namespace mutoscope::cuda {

// Tells the user, once for each kind of work, that a library refused what it was expected to take.
class Refusals {
 public:
  explicit Refusals(Backend& backend) : backend_(backend) {}

  void report(std::string_view library, const std::string& work, const Tensor& operand, std::string_view reason) {
    if (!reported_.insert(work).second) return;
    backend_.note(concat(library, " refused ", work, " on ", to_string(operand.shape()), " in ",
                         name_of(operand.dtype()), " (", reason, "), so a slower path runs"));
  }

 private:
  Backend& backend_;
  std::set<std::string> reported_;
};

}  // namespace mutoscope::cuda
