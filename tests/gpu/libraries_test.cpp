// Puts our descriptions to the real cuDNN and cuBLASLt, which need no GPU to judge them.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "backends/cuda/blas.h"
#include "backends/cuda/dnn_graph.h"

namespace mutoscope::cuda {
namespace {

Tensor on_device(Shape shape, DType dtype) { return {nullptr, std::move(shape), dtype, Place::device}; }

class Cudnn : public testing::TestWithParam<int> {
 protected:
  // cuDNN offers the engines that it compiles only if a driver is loaded, and the toolkit's stub will do.
  void SetUp() override {
    if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr && dlopen(MUTOSCOPE_DRIVER_STUB, RTLD_NOW) == nullptr) {
      GTEST_SKIP() << "neither a driver nor the toolkit's stub of one is here";
    }
  }

  static Descriptor device() {
    const std::map<int, int> shared_kilobytes{{800, 163}, {890, 99}, {900, 227}, {1200, 99}};
    const std::string text = nlohmann::json{{"deviceVer", GetParam()},
                                            {"driverVer", 13000},
                                            {"deviceName", "described"},
                                            {"cudaDeviceId", 0},
                                            {"pciDeviceId", 0},
                                            {"multiProcessorCount", 108},
                                            {"warpSize", 32},
                                            {"maxGridSize", {2147483647, 65535, 65535}},
                                            {"maxBlockSize", {1024, 1024, 64}},
                                            {"maxThreadsPerBlock", 1024},
                                            {"maxThreadsPerSM", 1536},
                                            {"maxCtasPerSM", 24},
                                            {"regsPerBlock", 65536},
                                            {"maxRegistersPerSM", 65536},
                                            {"maxSharedMemoryPerBlock", 49152},
                                            {"maxSharedMemoryPerBlockOptin", shared_kilobytes.at(GetParam()) * 1024},
                                            {"reservedSharedMemoryPerBlock", 1024},
                                            {"oversizedSharedMemoryPerBlock", 0},
                                            {"totalGlobalMem", 24'000'000'000},
                                            {"l2CacheSize", 40'000'000},
                                            {"smClockRateKHz", 1'500'000},
                                            {"memClockRateKHz", 1'500'000},
                                            {"memoryBusWidth", 384},
                                            {"isTccDriver", 0},
                                            {"supportCoopLaunch", 1}}
                                 .dump();
    return Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
        .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
             std::vector(text.c_str(), text.c_str() + text.size() + 1))
        .finalize();
  }

  // With the stub, a plan is compiled and then fails to load.
  static bool can_plan(const Descriptor& engine) try {
    Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR).set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine).finalize();
    return true;
  } catch (const Refusal& refusal) {
    return std::string_view(refusal.what()).starts_with("CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER");
  }

  static std::vector<Descriptor> attention_engines(const Shape& size, DType dtype) {
    const Tensor queries = on_device({size[0], 3, size[2], size[3]}, dtype);
    const Tensor keys = on_device({size[1], 3, size[2], size[3]}, dtype);
    const Tensor y = on_device({size[0], size[2], size[3]}, dtype);
    return engines_for(attention_operation(queries.select(1, 0), keys.select(1, 1), keys.select(1, 2), y), dtype,
                       device());
  }
};

TEST_P(Cudnn, CompilesWansLongestAttention) {
  const std::vector<Descriptor> engines = attention_engines({75600, 75600, 40, 128}, DType::bf16);
  ASSERT_FALSE(engines.empty());
  EXPECT_TRUE(can_plan(engines[0]));
}

TEST_P(Cudnn, HasAttentionForEveryHeadSizeThatItIsGiven) {
  // queries, keys, heads, dim
  for (const Shape& size :
       {Shape{32760, 32760, 12, 128}, {6144, 126, 32, 64}, {20, 1030, 1, 128}, {3, 40, 1, 16}, {9, 7, 16, 256}}) {
    for (const DType dtype : {DType::bf16, DType::f16})
      EXPECT_FALSE(attention_engines(size, dtype).empty()) << to_string(size);
  }
}

TEST_P(Cudnn, PlansTheVaesConvolutionsWithoutLosingPrecision) {
  // height, width, taps * in, out, side
  for (const Shape& size : {Shape{720, 1280, 288, 96, 3},
                            {720, 1280, 288, 8, 3},
                            {90, 160, 48, 384, 3},
                            {90, 160, 1152, 768, 1},
                            {361, 641, 192, 384, 2}}) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      const Descriptor operation = convolution_operation(
          on_device({size[0] + size[4] - 1, size[1] + size[4] - 1, size[2]}, dtype),
          on_device({size[3], size[4], size[4], size[2]}, dtype), on_device({size[0], size[1], size[3]}, dtype));
      EXPECT_TRUE(std::ranges::any_of(engines_for(operation, dtype, device()), can_plan))
          << to_string(size) << name_of(dtype);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Generations, Cudnn, testing::Values(800, 890, 900, 1200), testing::PrintToStringParamName());

TEST(CublasLt, TakesEveryAttribute) {
  const Product product{.x = on_device({1, 75600, 5120}, DType::bf16),
                        .matrix = on_device({1, 13824, 5120}, DType::bf16),
                        .y = on_device({1, 75600, 13824}, DType::bf16),
                        .bias = on_device({13824}, DType::bf16),
                        .activation = Activation::gelu_tanh};
  ASSERT_TRUE(Matmul::can_describe(product));
  Matmul matmul(product, Blas::kWorkspaceBytes);
  uint64_t rows = 0;
  ASSERT_EQ(cublasLtMatrixLayoutGetAttribute(&matmul.d, CUBLASLT_MATRIX_LAYOUT_ROWS, &rows, sizeof rows, nullptr),
            CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(rows, 13824) << "the bias runs along its rows";
}

TEST(CublasLt, TakesEveryAttributeOfEightBitProducts) {
  const auto attribute = [](Matmul& matmul, cublasLtMatmulDescAttributes_t name) {
    int32_t value = -1;
    EXPECT_EQ(cublasLtMatmulDescGetAttribute(&matmul.operation, name, &value, sizeof value, nullptr),
              CUBLAS_STATUS_SUCCESS);
    return value;
  };
  const Product integers{on_device({1, 1, 5120}, DType::i8), on_device({1, 13824, 5120}, DType::i8),
                         on_device({1, 1, 13824}, DType::i32)};
  ASSERT_TRUE(Matmul::can_describe(integers));
  Matmul exact(integers, Blas::kWorkspaceBytes);
  EXPECT_EQ(attribute(exact, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE), CUBLAS_COMPUTE_32I);
  EXPECT_EQ(attribute(exact, CUBLASLT_MATMUL_DESC_SCALE_TYPE), CUDA_R_32I);
  EXPECT_EQ(attribute(exact, CUBLASLT_MATMUL_DESC_TRANSA), CUBLAS_OP_T);

  if (cublasLtGetVersion() < 120900) GTEST_SKIP() << "this cuBLASLt has no scales for rows and columns";
  const Product floats{.x = on_device({1, 4352, 5120}, DType::f8_e4m3),
                       .matrix = on_device({1, 13824, 5120}, DType::f8_e4m3),
                       .y = on_device({1, 4352, 13824}, DType::bf16),
                       .bias = on_device({13824}, DType::bf16),
                       .activation = Activation::gelu_tanh,
                       .column_scales = on_device({13824}, DType::f32),
                       .row_scales = on_device({4352}, DType::f32)};
  ASSERT_TRUE(Matmul::can_describe(floats));
  Matmul scaled(floats, Blas::kWorkspaceBytes);
  EXPECT_NE(attribute(scaled, CUBLASLT_MATMUL_DESC_A_SCALE_MODE), CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F);
  EXPECT_EQ(attribute(scaled, CUBLASLT_MATMUL_DESC_B_SCALE_MODE), attribute(scaled, CUBLASLT_MATMUL_DESC_A_SCALE_MODE));
}

}  // namespace
}  // namespace mutoscope::cuda
