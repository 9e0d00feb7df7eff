#pragma once

#include <string>
#include <string_view>

// Optional hardware and libraries are reached through modules, which lie beside this library and load at run time.
namespace mutoscope {

// The result is the path of a file in this library's folder.
std::string beside_library(std::string_view name);
bool has_module(std::string_view name);

// `name` is one of the system's libraries. The result is the cause of a failure, or else an empty string.
std::string try_to_load_library(const char* name);
// The result changes whenever this loaded library's file does. It is empty if the library is not loaded.
std::string build_of_library(const char* name);
// The same for all loaded libraries whose file names have one of these words.
std::string builds_of_libraries(std::initializer_list<std::string_view> words);
// A failure throws an InputError with the cause. A module stays loaded, since its threads and deleters may outlive its
// objects.
void* load_symbol(std::string_view module, const char* symbol);

template <typename Function>
Function* load_function(std::string_view module, const char* symbol) {
  return reinterpret_cast<Function*>(load_symbol(module, symbol));
}

}  // namespace mutoscope
