#include "adapters/svd.h"

#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <future>

#include "core/noise.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

using Matrix = Eigen::MatrixXd;
using FloatRows = Eigen::Map<Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

// Singular values this far below the largest are the rounding of f32.
constexpr double kNoiseFloor = 1e-7;

// Eigen can't be stopped, and a large matrix takes it minutes. So it works on a thread that a stop leaves behind, and
// `work` must own all that it reads.
template <typename Work>
auto until_stopped(const Ops& ops, Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  while (result.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) ops.check_for_stop();
  return result.get();
}

Matrix matrix_of(const Tensor& tensor) {
  return FloatRows(tensor.floats().data(), tensor.size(0), tensor.size(1)).cast<double>();
}

Tensor tensor_of(const Matrix& matrix) {
  Tensor tensor = Tensor::empty({matrix.rows(), matrix.cols()});
  FloatRows(tensor.floats().data(), matrix.rows(), matrix.cols()) = matrix.cast<float>();
  return tensor;
}

Matrix transposed(const Matrix& matrix) { return matrix.transpose(); }

// The Q of a thin QR.
Matrix basis_of(const Matrix& matrix) {
  Matrix basis = Matrix::Identity(matrix.rows(), std::min(matrix.rows(), matrix.cols()));
  basis.applyOnTheLeft(Eigen::HouseholderQR<Matrix>(matrix).householderQ());
  return basis;
}

struct Pair {
  Matrix up;
  Matrix down;
  double lost;
};

// From the eigenvectors of the smaller Gram matrix. Squaring halves the digits, and f64 has twice as many as the data.
Pair truncated_svd(const Matrix& matrix, int64_t most_rank) {
  if (matrix.rows() > matrix.cols()) {
    const Pair pair = truncated_svd(transposed(matrix), most_rank);
    return {transposed(pair.down), transposed(pair.up), pair.lost};
  }
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(Matrix(matrix * transposed(matrix)));
  const Eigen::VectorXd& squares = solver.eigenvalues();  // rising
  const int64_t count = squares.size();
  int64_t rank = 1;
  while (rank < std::min(most_rank, count) &&
         squares[count - 1 - rank] > kNoiseFloor * kNoiseFloor * squares[count - 1])
    ++rank;

  Pair pair{.up = solver.eigenvectors().rightCols(rank).rowwise().reverse(), .lost = squares.head(count - rank).sum()};
  pair.down = transposed(pair.up) * matrix;
  for (int64_t i = 0; i < rank; ++i) {
    const double root = std::sqrt(pair.down.row(i).norm());
    if (root == 0) continue;
    pair.up.col(i) *= root;
    pair.down.row(i) /= root;
  }
  return pair;
}

double checked_squares(double squares) {
  if (!std::isfinite(squares))
    throw InputError("a delta holds NaN or infinity. Check the strengths and the checkpoints");
  return squares;
}

// Subspace iteration: multiplying a few more directions than are wanted by the matrix and its transpose, until the
// leading ones capture no more. It turns minutes into a second on a large matrix.
Truncation truncate_large(Ops& ops, const Tensor& matrix, int64_t rank, int64_t directions) {
  constexpr int kMostRounds = 60;
  constexpr double kSettled = 1e-6;
  const auto forward = ops.backend().pack_matrix(matrix, DType::f32);
  const auto backward = ops.backend().pack_matrix(matrix.permute({1, 0}), DType::f32);
  double total = 0;
  for (const double value : matrix.floats()) total += value * value;

  const auto basis_of_rows = [&ops](Matrix rows) {
    return until_stopped(ops, [rows = std::move(rows)] { return basis_of(transposed(rows)); });
  };

  Truncation best{.total = checked_squares(total), .lost = total};
  Tensor right = Noise(0).normal({directions, matrix.size(1)});
  for (int round = 0; round < kMostRounds; ++round) {
    const Matrix left = basis_of_rows(matrix_of(times(ops, right, *forward)));  // [rows, directions]
    const Matrix projected = matrix_of(times(ops, tensor_of(transposed(left)), *backward));
    const Pair pair = until_stopped(ops, [projected, rank] { return truncated_svd(projected, rank); });
    const double lost = std::max(total - projected.squaredNorm() + pair.lost, 0.0);
    const bool settled = best.lost - lost <= kSettled * total;
    best = {{tensor_of(left * pair.up), tensor_of(pair.down)}, total, lost};
    if (settled && round > 0) break;
    right = tensor_of(transposed(basis_of_rows(projected)));
  }
  return best;
}

}  // namespace

Truncation truncate_product(const Ops& ops, const Factors& factors, int64_t most_rank) {
  const auto [pair, total] =
      until_stopped(ops, [up = matrix_of(factors.up), down = matrix_of(factors.down), most_rank] {
        const Matrix left = basis_of(up);
        const Matrix right = basis_of(transposed(down));
        const Matrix core = Matrix(transposed(left) * up) * Matrix(down * right);
        const double squares = checked_squares(core.squaredNorm());
        const Pair small = truncated_svd(core, most_rank);
        return std::pair(Pair{left * small.up, small.down * transposed(right), small.lost}, squares);
      });
  return {{tensor_of(pair.up), tensor_of(pair.down)}, total, std::max(pair.lost, 0.0)};
}

Truncation truncate_matrix(Ops& ops, const Tensor& matrix, int64_t most_rank) {
  const int64_t side = std::min(matrix.size(0), matrix.size(1));
  const int64_t directions = 2 * std::min(most_rank, side) + 16;
  if (side > 512 && side > 2 * directions) return truncate_large(ops, matrix, most_rank, directions);
  Matrix whole = matrix_of(matrix);
  const double total = checked_squares(whole.squaredNorm());
  const Pair pair =
      until_stopped(ops, [whole = std::move(whole), most_rank] { return truncated_svd(whole, most_rank); });
  return {{tensor_of(pair.up), tensor_of(pair.down)}, total, std::max(pair.lost, 0.0)};
}

}  // namespace mutoscope
