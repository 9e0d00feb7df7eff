#include "backends/sparse/regrouping.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <cmath>

namespace mutoscope::sparse {
namespace {

constexpr int kFeatures = 16;

using Feature = Eigen::Matrix<float, kFeatures, 1>;

struct Member {
  Feature feature;
  int32_t row;
};

// A Place is where a member lies along the direction of a cut.
struct Place {
  float position;
  int32_t member;
};

auto as_matrix(const Tensor& x) { return Eigen::MatrixXf::Map(x.floats().data(), x.size(1), x.size(0)); }

// With the other side's covariance L Lᵀ, distances between rows of x L are differences in their scores. The result,
// [dim, kFeatures], takes a row of x to the leading principal components of x L.
Tensor projection_for(const Tensor& own_covariance, const Tensor& other_covariance) {
  Eigen::MatrixXf other = as_matrix(other_covariance);
  other.diagonal().array() += other.diagonal().mean() / 1000;
  const Eigen::MatrixXf root = other.llt().matrixL();
  const Eigen::MatrixXf spread = root.transpose() * as_matrix(own_covariance) * root;
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXf> components(spread);
  const int64_t count = std::min<int64_t>(kFeatures, root.rows());
  Tensor projection = Tensor::zeros({root.rows(), kFeatures});
  as_matrix(projection).topRows(count) = (root * components.eigenvectors().rightCols(count)).transpose();
  return projection;
}

// A cut needs only a rough direction, so a few members and a few rounds of the power method find it.
Feature principal_direction(std::span<const Member> members, std::span<const Place> places) {
  constexpr int kSamples = 128;
  constexpr int kRounds = 8;
  Eigen::Matrix<float, kFeatures, kSamples> samples;
  for (size_t i = 0; i < kSamples; ++i)
    samples.col(static_cast<int64_t>(i)) = members[places[i * places.size() / kSamples].member].feature;
  samples.colwise() -= samples.rowwise().mean().eval();
  int64_t farthest = 0;
  samples.colwise().squaredNorm().maxCoeff(&farthest);
  Feature direction = samples.col(farthest);
  for (int round = 0; round < kRounds; ++round) direction = samples * (samples.transpose() * direction.normalized());
  return direction.normalized();
}

void halve(std::span<const Member> members, std::span<Place> places) {
  if (std::ssize(places) <= kBlock) return;
  const Feature direction = principal_direction(members, places);
  for (Place& place : places) {
    const float position = members[place.member].feature.dot(direction);
    place.position = std::isnan(position) ? 0 : position;  // NaN has no order.
  }
  const int64_t half = ceil_div(std::ssize(places), kBlock) / 2 * kBlock;
  std::ranges::nth_element(places, places.begin() + half, {}, &Place::position);
  halve(members, places.first(half));
  halve(members, places.subspan(half));
}

}  // namespace

Tensor covariance_of(const Kernel& kernel, const Tensor& x, Indexes rows) {
  constexpr size_t kMostSamples = 4096;
  std::vector<int32_t> chosen(std::min(kMostSamples, (rows.size() + 3) / 4));
  for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = rows[i * rows.size() / chosen.size()];
  const Tensor gathered = kernel.gather(x, chosen);
  auto samples = as_matrix(gathered);  // [dim, samples]
  std::vector<float> mean(x.size(1));
  take_mean(gathered, mean);
  samples.colwise() -= Eigen::VectorXf::Map(mean.data(), x.size(1));
  const Tensor by_channel = Tensor::empty({x.size(1), gathered.size(0)});
  as_matrix(by_channel) = samples.transpose() / chosen.size();
  const Tensor product = kernel.multiply(by_channel, gathered);
  return convert(product, DType::f32);
}

void regroup(const Kernel& kernel, const Tensor& x, const Tensor& own_covariance, const Tensor& other_covariance,
             std::span<int32_t> rows) {
  constexpr size_t kRowsAtOnce = 384;
  const Tensor projection = projection_for(own_covariance, other_covariance);
  std::vector<Member> members;
  members.reserve(rows.size());
  for (size_t first = 0; first < rows.size(); first += kRowsAtOnce) {
    const Indexes some = rows.subspan(first, std::min(kRowsAtOnce, rows.size() - first));
    const Tensor features = kernel.multiply(kernel.gather(x, some), projection);
    for (int64_t i = 0; i < std::ssize(some); ++i)
      members.push_back({Feature::Map(row_of(features, i).data()), some[i]});
  }
  std::vector<Place> places(rows.size());
  for (int32_t i = 0; Place& place : places) place.member = i++;
  halve(members, places);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = members[places[i].member].row;
}

}  // namespace mutoscope::sparse
