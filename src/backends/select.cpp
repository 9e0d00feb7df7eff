#include "backends/select.h"

#include <dlfcn.h>

#include <filesystem>

#include "backends/reference/reference.h"
#include "core/machine.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr int kMostThreads = 1024;

// Modules lie beside this library.
std::string module_path(std::string_view name) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&module_path), &library);
  return std::filesystem::path(library.dli_fname).replace_filename(concat("libmutoscope-", name, ".so"));
}

// They stay loaded, since their threads and deleters may outlive a back end.
std::unique_ptr<Backend> load_module(std::string_view name, int threads) {
  void* module = dlopen(module_path(name).c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* factory = module == nullptr ? nullptr : dlsym(module, "mutoscope_create_backend");
  if (factory == nullptr) throw InputError(concat("the ", name, " module can't be loaded: ", dlerror()));
  return std::unique_ptr<Backend>(reinterpret_cast<BackendFactory*>(factory)(threads));
}

std::unique_ptr<Backend> load_cpu(int threads) { return load_module("cpu", threads > 0 ? threads : usable_cores()); }

// The driver is tried first, so that a machine without one never maps NVIDIA's libraries.
std::unique_ptr<Backend> load_cuda() {
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    throw InputError(concat("there is no NVIDIA driver (", dlerror(), ")"));
  }
  if (std::error_code error; !std::filesystem::exists(module_path("cuda"), error)) {
    throw InputError("this build has no CUDA module (`make CUDA=1` builds it)");
  }
  return load_module("cuda", 1);
}

std::unique_ptr<Backend> load_fastest(int threads) {
  try {
    return load_cuda();
  } catch (const InputError& cause) {
    std::unique_ptr<Backend> cpu = load_cpu(threads);
    cpu->note(concat("running on the CPU, since ", cause.what()));
    return cpu;
  }
}

}  // namespace

std::unique_ptr<Backend> create_backend(std::string_view name, int threads) {
  if (threads < 0 || threads > kMostThreads) {
    throw InputError(
        concat("--threads is ", threads, ", but must be from 1 to ", kMostThreads, ", or 0 for all cores"));
  }
  if (name == "reference") return create_reference_backend();
  try {
    if (name == "auto") return load_fastest(threads);
    if (name == "cpu") return load_cpu(threads);
    if (name == "cuda") return load_cuda();
  } catch (const InputError& cause) {
    throw InputError(concat("--backend ", name, " can't run: ", cause.what(), ". Choose another --backend"));
  }
  throw InputError(concat("--backend ", quote(name), " is unknown. Use auto, cpu, cuda or reference"));
}

Ops create_ops(std::string_view backend, std::string_view type, int threads) {
  if (type != "auto" && type != "f32" && type != "bf16") {
    throw InputError(concat("--type ", quote(type), " is not supported. Use f32 or bf16"));
  }
  std::unique_ptr<Backend> created = create_backend(backend, threads);
  const DType fastest = created->fastest_type();
  if (type == "auto") return {std::move(created), fastest};
  return {std::move(created), type == "bf16" ? DType::bf16 : DType::f32};
}

}  // namespace mutoscope
