#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "core/dtype.h"
#include "gpu.h"

namespace {

using mutoscope::DType;
using simulated::require;

constexpr int32_t kOuterVectors = 3;  // CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F

// Column-major.
struct Layout {
  DType dtype() const {
    switch (type) {
      case CUDA_R_16F: return DType::f16;
      case CUDA_R_16BF: return DType::bf16;
      case CUDA_R_8F_E4M3: return DType::f8_e4m3;
      case CUDA_R_8I: return DType::i8;
      case CUDA_R_32I: return DType::i32;
      default: return DType::f32;
    }
  }

  int64_t offset(int64_t index, int64_t row, int64_t column) const {
    return (index * batch_stride + column * leading + row) * size_of(dtype());
  }

  // A column, or a row.
  std::vector<float> line(const void* data, int64_t index, int64_t which, bool across = false) const {
    std::vector<float> values(across ? columns : rows);
    widen(static_cast<const std::byte*>(data) + (across ? offset(index, which, 0) : offset(index, 0, which)), dtype(),
          across ? leading : 1, std::ssize(values), values.data());
    return values;
  }

  void write_column(void* data, int64_t index, int64_t column, const std::vector<double>& values) const {
    std::byte* first = static_cast<std::byte*>(data) + offset(index, 0, column);
    if (type == CUDA_R_32I) {
      std::ranges::copy(values, reinterpret_cast<int32_t*>(first));
    } else {
      narrow(std::vector<float>(values.begin(), values.end()).data(), rows, first, dtype(), 1);
    }
  }

  bool is_aligned(const void* data, uint32_t bytes) const {
    return (reinterpret_cast<uintptr_t>(data) | offset(0, 0, 1) | offset(1, 0, 0)) % bytes == 0;
  }

  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;
};

struct Operation {
  // Alpha or beta.
  double scalar(const void* value) const {
    return integers ? static_cast<double>(*static_cast<const int32_t*>(value)) : *static_cast<const float*>(value);
  }

  // Of A or B. No pointer stands for 1.
  double scale(int operand, int64_t index) const {
    const float* values = scales.at(operand);
    return values == nullptr ? 1 : values[scale_modes.at(operand) == kOuterVectors ? index : 0];
  }

  bool is_scaled() const { return scales[0] != nullptr || scales[1] != nullptr; }
  bool is_fused() const { return epilogue != CUBLASLT_EPILOGUE_DEFAULT || is_scaled(); }

  bool integers = false;
  int32_t a_operation = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  std::array<const float*, 2> scales{};
  std::array<int32_t, 2> scale_modes{};
};

// It stands for the algorithm too, which needs all that it was allowed.
struct Preference {
  uint64_t workspace = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <typename State, typename Opaque>
State& state_of(Opaque* opaque) {
  static_assert(sizeof(State) <= sizeof(Opaque));
  return *reinterpret_cast<State*>(opaque);
}

template <typename Field>
cublasStatus_t assign(Field& field, const void* value, size_t size) {
  if (size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, size);
  return CUBLAS_STATUS_SUCCESS;
}

bool is_valid(const Operation& operation, const Layout& a, const Layout& b, const Layout& c, const Layout& d) {
  const bool transposed = operation.a_operation == CUBLAS_OP_T;
  for (const Layout* matrix : {&a, &b, &c, &d}) {
    if (matrix->leading < matrix->rows || matrix->batch != d.batch || matrix->rows < 1 || matrix->columns < 1)
      return false;
  }
  return (transposed ? a.columns : a.rows) == d.rows && (transposed ? a.rows : a.columns) == b.rows &&
         b.columns == d.columns && c.rows == d.rows && c.columns == d.columns && a.type == b.type && c.type == d.type;
}

// The tables of types under cublasLtMatmul, with the requirements of its IMMA and FP8 kernels, and the table of scaling
// modes.
bool is_supported(const Operation& operation, const Preference& preference, const Layout& a, const Layout& b,
                  const Layout& c, const Layout& d) {
  const auto in_whole = [&](uint32_t bytes) {
    const auto is_whole = [bytes](const Layout* matrix) {
      return (matrix->offset(0, matrix->rows, 0) | matrix->offset(0, 0, 1)) % bytes == 0;
    };
    return operation.a_operation == CUBLAS_OP_T && std::ranges::all_of(std::array{&a, &b, &c, &d}, is_whole) &&
           std::ranges::min(preference.alignments) >= bytes;
  };
  if (operation.integers != (a.type == CUDA_R_8I)) return false;
  if (a.type == CUDA_R_8I) {
    return d.type == CUDA_R_32I && !operation.is_fused() && in_whole(4) && (d.rows | c.leading | d.leading) % 4 == 0;
  }
  if (a.type != CUDA_R_8F_E4M3) return !operation.is_scaled() && (d.type == a.type || d.type == CUDA_R_32F);
  const auto [a_mode, b_mode] = operation.scale_modes;
  return simulated::capability() >= 89 && in_whole(16) && is_compute_type(d.dtype()) && a_mode == b_mode &&
         (a_mode == 0 || (a_mode == kOuterVectors && simulated::capability() == 90));
}

std::string name_of(const Operation& operation, const Layout& a, const Layout& d) {
  if (!operation.is_fused() && a.type == CUDA_R_8F_E4M3) return "fp8-matmul";
  if (!operation.is_fused()) return std::string(mutoscope::name_of(a.dtype())) + "-matmul";
  return operation.is_scaled() ? "scaled-epilogue" : std::string(mutoscope::name_of(d.dtype())) + "-epilogue";
}

double gelu(double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a simulated error"; }
size_t cublasLtGetVersion() { return 130000; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t /*size*/, cudaDataType type,
                                                 uint64_t rows, uint64_t columns, int64_t leading) {
  state_of<Layout>(layout) = {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t size) {
  auto& state = state_of<Layout>(layout);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(state.batch, value, size);
  if (name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return assign(state.batch_stride, value, size);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t /*size*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  state_of<Operation>(operation) = {.integers = compute == CUBLAS_COMPUTE_32I};
  const bool known =
      (compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F) || (compute == CUBLAS_COMPUTE_32I && scale == CUDA_R_32I);
  return known ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  auto& state = state_of<Operation>(operation);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(state.a_operation, value, size);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(state.epilogue, value, size);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(state.bias, value, size);
  if (name == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return assign(state.scales[0], value, size);
  if (name == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return assign(state.scales[1], value, size);
  if (name == CUBLASLT_MATMUL_DESC_A_SCALE_MODE) return assign(state.scale_modes[0], value, size);
  if (name == CUBLASLT_MATMUL_DESC_B_SCALE_MODE) return assign(state.scale_modes[1], value, size);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference, size_t /*size*/) {
  state_of<Preference>(preference) = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t size) {
  auto& state = state_of<Preference>(preference);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(state.workspace, value, size);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return assign(state.reductions, value, size);
  return assign(state.alignments.at(name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value, size);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  const auto& state = state_of<Operation>(operation);
  require(is_valid(state, state_of<Layout>(a), state_of<Layout>(b), state_of<Layout>(c), state_of<Layout>(d)),
          "a matmul's layouts don't agree");
  require(is_supported(state, state_of<Preference>(preference), state_of<Layout>(a), state_of<Layout>(b),
                       state_of<Layout>(c), state_of<Layout>(d)),
          "the documentation offers no such matmul");
  *found = simulated::refuses("products") || simulated::refuses("heuristic") ||
                   (state.is_fused() && simulated::refuses("epilogues"))
               ? 0
               : 1;
  state_of<Preference>(&results->algo) = state_of<Preference>(preference);
  return *found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const auto operation = state_of<Operation>(description);
  if (simulated::refuses("products")) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto needs = algorithm != nullptr ? state_of<const Preference>(algorithm) : Preference{0, {1, 1, 1, 1}};
  const auto a = state_of<Layout>(a_layout);
  const auto b = state_of<Layout>(b_layout);
  const auto c = state_of<Layout>(c_layout);
  const auto d = state_of<Layout>(d_layout);
  const bool biased = (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0;
  require(a.is_aligned(a_data, needs.alignments[0]) && b.is_aligned(b_data, needs.alignments[1]) &&
              c.is_aligned(c_data, needs.alignments[2]) && d.is_aligned(d_data, needs.alignments[3]),
          "a matrix is less aligned than the heuristic was told");
  require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0 && workspace_bytes >= needs.workspace, "a bad workspace");
  require(c_data != d_data || (c.leading == d.leading && c.batch_stride == d.batch_stride), "in place, C must be D");
  require(!biased || simulated::is_device_memory(operation.bias), "the bias is not on the device");
  for (const float* scales : operation.scales) {
    require(scales == nullptr || (simulated::is_device_memory(scales) && reinterpret_cast<uintptr_t>(scales) % 16 == 0),
            "scales must be on the device, and aligned");
  }
  simulated::log(operation.is_fused() ? "fused-product" : "product");
  const Layout biases{a.type == CUDA_R_8F_E4M3 && d.type == CUDA_R_32F ? CUDA_R_16BF : d.type, d.rows};

  simulated::enqueue(stream, [=, alpha = operation.scalar(alpha) * simulated::error_in(name_of(operation, a, d)),
                              beta = operation.scalar(beta)] {
    const std::vector<float> bias = biased ? biases.line(operation.bias, 0, 0) : std::vector<float>(d.rows);
    for (int64_t index = 0; index < d.batch; ++index) {
      std::vector<std::vector<float>> left;
      while (std::ssize(left) < d.rows)
        left.push_back(a.line(a_data, index, std::ssize(left), operation.a_operation == CUBLAS_OP_N));
      for (int64_t column = 0; column < d.columns; ++column) {
        const std::vector<float> right = b.line(b_data, index, column);
        const std::vector<float> addend = beta == 0 ? std::vector<float>(d.rows) : c.line(c_data, index, column);
        std::vector<double> result(d.rows);
        for (int64_t row = 0; row < d.rows; ++row) {
          const double sum = alpha * operation.scale(0, row) * operation.scale(1, column) *
                                 std::inner_product(right.begin(), right.end(), left[row].begin(), 0.0) +
                             beta * addend[row] + bias[row];
          result[row] = (operation.epilogue & CUBLASLT_EPILOGUE_GELU) != 0 ? gelu(sum) : sum;
        }
        d.write_column(d_data, index, column, result);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
