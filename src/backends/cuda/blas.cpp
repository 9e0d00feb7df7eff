#include "backends/cuda/blas.h"

#include <algorithm>
#include <bit>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::cuda {
namespace {

constexpr int64_t kBestAlignment = 256;
// A scale for each row and each column came with cuBLAS 12.9, for compute capability 9.0 alone. 12.8 lacks its name.
constexpr size_t kOuterVectorsSince = 120900;
constexpr int32_t kOuterVectors = 3;
#if CUBLAS_VERSION >= 120900
static_assert(kOuterVectors == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
#endif

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw RunError(concat("cuBLASLt failed: ", cublasLtGetStatusString(status)));
}

cudaDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f8_e4m3: return CUDA_R_8F_E4M3;
    case DType::i8: return CUDA_R_8I;
    case DType::i32: return CUDA_R_32I;
    default: return CUDA_R_32F;
  }
}

// Of a tensor [batch, rows, width]. The stride of an axis of size 1 means nothing.
int64_t row_stride(const Tensor& t) { return t.size(1) == 1 ? round_up(t.size(2), 8) : t.stride(1); }
int64_t batch_stride(const Tensor& t) { return t.size(0) == 1 ? 0 : t.stride(0); }

bool has_rows(const Tensor& t) {
  return t.place() == Place::device && t.count() > 0 && (t.size(2) == 1 || t.stride(2) == 1) &&
         row_stride(t) >= t.size(2) && std::max({t.size(0), t.size(1), row_stride(t)}) <= INT32_MAX;
}

// As it lies in memory.
Tensor stored(const Tensor& matrix) { return has_rows(matrix) ? matrix : matrix.permute({0, 2, 1}); }

// Our rows are its columns.
void describe(const Tensor& t, cublasLtMatrixLayout_t layout) {
  check(cublasLtMatrixLayoutInit(layout, type_of(t.dtype()), t.size(2), t.size(1), row_stride(t)));
  const auto batch = static_cast<int32_t>(t.size(0));
  const int64_t stride = batch_stride(t);
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
}

// Of every row. The heuristic assumes the best unless it is told.
uint32_t alignment_of(const Tensor& t) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(t.data()) |
                        static_cast<uint64_t>((row_stride(t) | batch_stride(t)) * size_of(t.dtype()) | kBestAlignment);
  return static_cast<uint32_t>(bits & -bits);
}

// Its GELU is the tanh approximation.
uint32_t epilogue_of(const Product& product) {
  const bool biased = static_cast<bool>(product.bias);
  if (product.activation == Activation::gelu_tanh) return biased ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return biased ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

const Tensor& addend_of(const Product& product) { return product.addend ? product.addend : product.y; }

// Tensor cores take 8 bits only along the depth, in rows of whole 16 bytes. Integers have no epilogue.
bool suits_eight_bits(const Product& product) {
  const auto is_whole = [](const Tensor& t) {
    return has_rows(t) && alignment_of(t) >= 16 && t.size(2) * size_of(t.dtype()) % 16 == 0;
  };
  const DType type = product.y.dtype();
  return is_whole(product.x) && is_whole(product.matrix) && is_whole(product.y) && is_whole(addend_of(product)) &&
         (product.x.dtype() == DType::i8 ? type == DType::i32 && epilogue_of(product) == CUBLASLT_EPILOGUE_DEFAULT
                                         : is_compute_type(type));
}

bool is_plain(const Product& product) {
  return epilogue_of(product) == CUBLASLT_EPILOGUE_DEFAULT && !product.row_scales;
}

Path matmul_path(DType operands) {
  if (operands == DType::i8) return Path::int8_matmul;
  if (operands == DType::f8_e4m3) return Path::fp8_matmul;
  return operands == DType::f32 ? Path::f32_matmul : Path::matmul;
}

Path epilogue_path(const Product& product) {
  if (product.row_scales) return Path::fp8_epilogue;
  return product.y.dtype() == DType::f32 ? Path::f32_epilogue : Path::epilogue;
}

// Alpha or beta, which are of the sums' type.
int32_t bits_of(bool one, const Product& product) {
  if (!one) return 0;
  return product.x.dtype() == DType::i8 ? 1 : std::bit_cast<int32_t>(1.0F);
}

}  // namespace

// Its GELU uses the hardware's rough tanh, which only a 16-bit result hides. Its ReLU might turn a NaN into 0, and so
// hide damaged weights.
bool Matmul::can_describe(const Product& product) {
  const DType type = product.y.dtype();
  return has_rows(product.x) && has_rows(stored(product.matrix)) && has_rows(product.y) &&
         has_rows(addend_of(product)) &&
         (is_compute_type(product.x.dtype()) ? type == DType::f32 || type == product.x.dtype()
                                             : suits_eight_bits(product)) &&
         addend_of(product).dtype() == type &&
         (product.activation == Activation::none ||
          (product.activation == Activation::gelu_tanh && type != DType::f32));
}

Matmul::Matmul(const Product& product, size_t workspace_bytes) : operation(), a(), b(), c(), d(), preference() {
  const auto set = [this](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulDescSetAttribute(&operation, attribute, static_cast<const void*>(&value), sizeof value));
  };
  const auto prefer = [this](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
  };
  const Tensor matrix = stored(product.matrix);
  describe(matrix, &a);
  describe(product.x, &b);
  describe(addend_of(product), &c);
  describe(product.y, &d);

  // This compute type never cuts f32 operands down to TF32. fp8's fast and rough sums stay off, as by default.
  const DType sums = sum_type_of(product.x.dtype());
  check(
      cublasLtMatmulDescInit(&operation, sums == DType::i32 ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, type_of(sums)));
  set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{has_rows(product.matrix) ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(product));
  if (product.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<const void*>(product.bias.data()));
  if (product.row_scales) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, kOuterVectors);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, kOuterVectors);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, static_cast<const void*>(product.column_scales.data()));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, static_cast<const void*>(product.row_scales.data()));
  }

  check(cublasLtMatmulPreferenceInit(&preference));
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_bytes});
  // The other ways to split a sum round its parts to y's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(matrix));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.x));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(product)));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.y));
}

Blas::Blas(Device& device, Paths& paths)
    : paths_(paths),
      stream_(device.compute()),
      has_outer_vectors_(device.capability() == 90 && cublasLtGetVersion() >= kOuterVectorsSince),
      workspace_(device.allocate({kWorkspaceBytes}, DType::u8)) {
  check(cublasLtCreate(&handle_));
}

Blas::~Blas() { cublasLtDestroy(handle_); }

bool Blas::may_take(const Product& product) const {
  return paths_.has(matmul_path(product.x.dtype())) && (is_plain(product) || paths_.has(epilogue_path(product))) &&
         Matmul::can_describe(product);
}

// The library keeps its heuristic's answers, so asking each time costs microseconds.
bool Blas::multiply(const Product& product) const {
  if (!may_take(product)) return false;
  cudaStream_t stream = stream_.get();
  Matmul matmul(product, kWorkspaceBytes);
  const int32_t alpha = bits_of(true, product);
  const int32_t beta = bits_of(static_cast<bool>(product.addend), product);
  const auto start = [&](const cublasLtMatmulAlgo_t* algorithm) {
    return cublasLtMatmul(handle_, &matmul.operation, &alpha, product.matrix.data(), &matmul.a, product.x.data(),
                          &matmul.b, &beta, addend_of(product).data(), &matmul.c, product.y.data(), &matmul.d,
                          algorithm, workspace_.data(), kWorkspaceBytes, stream);
  };

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  const cublasStatus_t asked = cublasLtMatmulAlgoGetHeuristic(
      handle_, &matmul.operation, &matmul.a, &matmul.b, &matmul.c, &matmul.d, &matmul.preference, 1, &choice, &found);
  cublasStatus_t status =
      asked == CUBLAS_STATUS_SUCCESS && found > 0 ? start(&choice.algo) : CUBLAS_STATUS_NOT_SUPPORTED;
  // Given no algorithm, the library chooses one without our preferences.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED && is_plain(product)) status = start(nullptr);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE) {
    check(status);
    return true;
  }
  // Misaligned operands are small ones, and their epilogues are not expected to be fused.
  const char* kind = is_compute_type(product.x.dtype()) ? "a matmul" : "an 8-bit matmul";
  if (is_plain(product) || std::min({alignment_of(product.x), alignment_of(product.y)}) >= 16)
    paths_.report_refusal("cuBLASLt", is_plain(product) ? kind : "an epilogue", product.x,
                          cublasLtGetStatusString(status));
  return false;
}

}  // namespace mutoscope::cuda
