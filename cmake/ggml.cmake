# The ggml module, which runs --backend vulkan.
option(MUTOSCOPE_VULKAN "Build the vulkan back end, which needs the ggml of llama.cpp 9222, with Vulkan" OFF)
set(MUTOSCOPE_GGML_ROOT "" CACHE PATH "The prefix that ggml is installed in, if CMake would not look there")
if(NOT MUTOSCOPE_VULKAN)
  # The program would still load the module of an earlier build.
  file(REMOVE "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libmutoscope-ggml.so")
  return()
endif()

find_package(ggml REQUIRED HINTS "${MUTOSCOPE_GGML_ROOT}")
file(GLOB ggml_sources CONFIGURE_DEPENDS src/backends/ggml/*.cpp)
add_library(mutoscope-ggml SHARED ${ggml_sources})
compile_by_folder(mutoscope-ggml)
target_link_libraries(mutoscope-ggml PUBLIC mutoscope ggml::ggml)
add_dependencies(mutoscope-cli mutoscope-ggml)
