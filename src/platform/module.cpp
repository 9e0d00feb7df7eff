#include "platform/module.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
#include <algorithm>
#include <filesystem>
#include <set>

#include "mutoscope/error.h"

namespace mutoscope {
namespace {
std::string module_path(std::string_view name) { return beside_library("libmutoscope-" + std::string(name) + ".so"); }

std::string build_of_file(const char* path) {
  struct stat file{};
  stat(path, &file);
  return std::to_string(file.st_size) + "@" + std::to_string(file.st_mtime);
}

}  // namespace

std::string beside_library(std::string_view name) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&module_path), &library);
  return std::filesystem::path(library.dli_fname).replace_filename(name);
}

bool has_module(std::string_view name) {
  std::error_code error;
  return std::filesystem::exists(module_path(name), error);
}

std::string try_to_load_library(const char* name) {
  return dlopen(name, RTLD_LAZY | RTLD_LOCAL) == nullptr ? dlerror() : "";
}

std::string build_of_library(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return "";
  const link_map* loaded = nullptr;
  std::string build =
      build_of_file(dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0 ? loaded->l_name : "");
  dlclose(library);
  return build;
}

std::string builds_of_libraries(std::initializer_list<std::string_view> words) {
  std::set<std::string> paths;
  const auto add = [](dl_phdr_info* library, size_t /*size*/, void* all) {
    static_cast<std::set<std::string>*>(all)->insert(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  std::string builds;
  for (const std::string& path : paths) {
    const std::string name = std::filesystem::path(path).filename();
    if (std::ranges::any_of(words, [&name](std::string_view word) { return name.find(word) != std::string::npos; }))
      builds += build_of_file(path.c_str()) + " ";
  }
  return builds;
}

void* load_symbol(std::string_view module, const char* symbol) {
  void* library = dlopen(module_path(module).c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* address = library == nullptr ? nullptr : dlsym(library, symbol);
  if (address == nullptr) throw InputError("the " + std::string(module) + " module can't be loaded: " + dlerror());
  return address;
}

}  // namespace mutoscope
