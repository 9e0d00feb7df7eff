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

// Modules lie beside this library. They stay loaded, since their threads and deleters may outlive a back end.
std::unique_ptr<Backend> load_module(std::string_view name, int threads) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&load_module), &library);
  const std::string path =
      std::filesystem::path(library.dli_fname).replace_filename(concat("libmutoscope-", name, ".so"));
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* factory = module == nullptr ? nullptr : dlsym(module, "mutoscope_create_backend");
  if (factory == nullptr) {
    throw InputError(concat("the ", name, " back end can't be loaded: ", dlerror(), ". Choose another --backend"));
  }
  return std::unique_ptr<Backend>(reinterpret_cast<BackendFactory*>(factory)(threads));
}

}  // namespace

std::unique_ptr<Backend> create_backend(std::string_view name, int threads) {
  if (threads < 0 || threads > kMostThreads) {
    throw InputError(
        concat("--threads is ", threads, ", but must be from 1 to ", kMostThreads, ", or 0 for all cores"));
  }
  if (name == "reference") return create_reference_backend();
  if (name == "auto" || name == "cpu") return load_module("cpu", threads > 0 ? threads : usable_cores());
  if (name == "cuda") throw InputError("--backend cuda: this version has no CUDA back end. Use --backend cpu");
  throw InputError(concat("--backend ", quote(name), " is unknown. Use auto, cpu or reference"));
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
