#include "backends/select.h"

#include "backends/reference/reference.h"
#include "core/nearest.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/graphics_cards.h"
#include "platform/machine.h"
#include "platform/module.h"

namespace mutoscope {
namespace {

constexpr int kMostThreads = 1024;

std::unique_ptr<Backend> load_module(std::string_view name, int threads, int gpu = 0) {
  return std::unique_ptr<Backend>(load_function<BackendFactory>(name, "mutoscope_create_backend")(threads, gpu));
}

std::unique_ptr<Backend> load_cpu(int threads) { return load_module("cpu", threads > 0 ? threads : usable_cores()); }

// The driver is tried first, so that a machine without one never maps NVIDIA's libraries.
std::unique_ptr<Backend> load_cuda(int gpu) {
  if (const std::string cause = try_to_load_library("libcuda.so.1"); !cause.empty()) {
    throw InputError(concat("there is no NVIDIA driver (", cause, ")"));
  }
  if (!has_module("cuda")) {
    throw InputError("this build has no CUDA module (`make CUDA=1` builds it)");
  }
  return load_module("cuda", 1, gpu);
}

std::unique_ptr<Backend> load_vulkan(bool is_asked_for, int threads, int gpu) {
  if (!has_module("ggml")) throw InputError("this build has no Vulkan module (`make VULKAN=1` builds it)");
  const GgmlChoice choice{"vulkan", "Vulkan", is_asked_for, threads > 0 ? threads : usable_cores(), gpu};
  return std::unique_ptr<Backend>(
      load_function<Backend*(const GgmlChoice&)>("ggml", "mutoscope_create_ggml_backend")(choice));
}

// A machine that has no GPU is not at fault, so the loader's and CUDA's words for that would only alarm.
bool means_no_gpu(std::string_view cause) {
  constexpr std::string_view kNvidia = "0x10de";
  const auto says = [cause](std::string_view words) { return cause.find(words) != std::string_view::npos; };
  return (says("libcuda.so.1: cannot open shared object file: No such file") || says("no CUDA-capable device")) &&
         !has_graphics_card(kNvidia);
}

// Vulkan is tried only where the kernel drives a GPU, since its loader maps every driver that is installed.
std::unique_ptr<Backend> load_fastest(int threads, int gpu) {
  std::string cuda_cause;
  try {
    return load_cuda(gpu);
  } catch (const InputError& cause) {
    if (!means_no_gpu(cause.what())) cuda_cause = cause.what();
  }
  std::string causes = cuda_cause.empty() ? "there is no NVIDIA GPU" : cuda_cause;
  try {
    if (has_gpu_driver()) {
      std::unique_ptr<Backend> vulkan = load_vulkan(false, threads, gpu);
      if (!cuda_cause.empty()) vulkan->note("running through Vulkan, which is slower than CUDA, since " + cuda_cause);
      return vulkan;
    }
  } catch (const InputError& cause) {
    causes += concat(", and ", cause.what());
  }
  std::unique_ptr<Backend> cpu = load_cpu(threads);
  cpu->note("running on the CPU, since " + causes);
  return cpu;
}

std::optional<DType> eight_bit_format_for(const Backend& backend, std::optional<DType> stored) {
  if (!backend.multiplies(DType::i8)) return {};
  if (stored == DType::f8_e4m3 && backend.place() == Place::device) return backend.format_for_fp8_files();
  return stored == DType::i8 ? stored : std::nullopt;
}

}  // namespace

std::unique_ptr<Backend> create_backend(std::string_view name, int threads, int gpu) {
  if (threads < 0 || threads > kMostThreads) {
    throw InputError(
        concat("--threads is ", threads, ", but must be from 1 to ", kMostThreads, ", or 0 for all cores"));
  }
  if (name == "reference") return create_reference_backend();
  try {
    if (name == "auto") return load_fastest(threads, gpu);
    if (name == "cpu") return load_cpu(threads);
    if (name == "cuda") return load_cuda(gpu);
    if (name == "vulkan") return load_vulkan(true, threads, gpu);
  } catch (const InputError& cause) {
    throw InputError(concat("--backend ", name, " can't run: ", cause.what(), ". Choose another --backend"));
  }
  throw InputError(concat("--backend ", quote(name), " is unknown",
                          did_you_mean(name == "gpu" ? "cuda" : name, {"auto", "cpu", "cuda", "vulkan", "reference"}),
                          "Use auto, cpu, cuda, vulkan or reference"));
}

Ops create_ops(std::string_view backend, std::string_view type, int threads, int gpu, std::optional<DType> usual) {
  return create_ops(create_backend(backend, threads, gpu), type, usual);
}

Ops create_ops(std::unique_ptr<Backend> backend, std::string_view type, std::optional<DType> usual) {
  if (type == "f32" || type == "bf16") return {std::move(backend), type == "bf16" ? DType::bf16 : DType::f32};
  const DType wide = usual && is_compute_type(*usual) ? *usual : backend->fastest_type();
  if (type == "auto") {
    const std::optional<DType> format = eight_bit_format_for(*backend, usual);
    return {std::move(backend), wide, format};
  }
  if (type != "int8" && type != "fp8")
    throw InputError(concat("--type ", quote(type), " is not supported",
                            did_you_mean(type, {"auto", "f32", "bf16", "int8", "fp8"}), "Use f32, bf16, int8 or fp8"));
  const DType format = type == "int8" ? DType::i8 : DType::f8_e4m3;
  if (!backend->multiplies(format)) {
    throw InputError(concat("--type ", type, " can't run on ", backend->device(),
                            !backend->multiplies(DType::i8)
                                ? ". Use --type bf16"
                                : ": it needs an NVIDIA GPU of compute capability 8.9 or later. Use --type int8"));
  }
  return {std::move(backend), wide, format};
}

}  // namespace mutoscope
