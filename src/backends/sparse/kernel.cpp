#include "backends/sparse/kernel.h"

#include <Eigen/Core>

namespace mutoscope::sparse {
namespace {

auto as_vector(std::span<float> values) { return Eigen::VectorXf::Map(values.data(), std::ssize(values)); }
auto as_vector(std::span<const float> values) { return Eigen::VectorXf::Map(values.data(), std::ssize(values)); }

}  // namespace

void add_scaled(std::span<float> sum, float factor, std::span<const float> x) {
  as_vector(sum) += factor * as_vector(x);
}

float dot(std::span<const float> a, std::span<const float> b) { return as_vector(a).dot(as_vector(b)); }

float squared_distance(std::span<const float> a, std::span<const float> b) {
  return (as_vector(a) - as_vector(b)).squaredNorm();
}

void take_mean(const Tensor& matrix, std::span<float> mean) {
  std::ranges::fill(mean, 0.0F);
  const float share = 1 / static_cast<float>(matrix.size(0));
  for (int64_t row = 0; row < matrix.size(0); ++row) add_scaled(mean, share, row_of(matrix, row));
}

}  // namespace mutoscope::sparse
