#include "backends/timing/workload.h"

#include <algorithm>

namespace mutoscope {

Task Task::of(Kind kind, std::initializer_list<int64_t> sizes, const Form& form) {
  Task task{kind, form, {}};
  task.shape.fill(1);
  std::ranges::transform(sizes, task.shape.begin(), [](int64_t size) { return std::max<int64_t>(size, 1); });
  return task;
}

double Task::units() const {
  double product = 1;
  for (const int64_t size : shape) product *= static_cast<double>(size);
  return product;
}

void Workload::add(const Workload& other, double times) {
  for (const auto& [task, units] : other.units_) add(task, units * times);
}

void Workload::add_attention(double flops) {
  double* most = nullptr;
  for (auto& [task, units] : units_) {
    if (task.kind == Task::Kind::attention && (most == nullptr || units > *most)) most = &units;
  }
  if (most != nullptr) *most += flops / 4;
}

}  // namespace mutoscope
