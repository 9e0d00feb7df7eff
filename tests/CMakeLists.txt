add_executable(mutoscope-fuzz fuzz/fuzz.cpp)
target_link_libraries(mutoscope-fuzz PRIVATE mutoscope PkgConfig::archive_libraries)
target_compile_definitions(mutoscope-fuzz PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

find_package(GTest REQUIRED)
include(GoogleTest)
if(TARGET mutoscope-cuda-host)
  add_subdirectory(gpu)
endif()
if(TARGET mutoscope-ggml)
  add_subdirectory(ggml)
endif()
if(NOT MUTOSCOPE_CPU)
  return()
endif()

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(mutoscope-tests ${unit_sources})
target_link_libraries(mutoscope-tests PRIVATE mutoscope-cpu GTest::gtest_main)
target_compile_definitions(mutoscope-tests PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
# The work is in the library, so optimising the tests would only slow the build.
target_compile_options(mutoscope-tests PRIVATE -O0)
gtest_discover_tests(mutoscope-tests DISCOVERY_MODE PRE_TEST
                     PROPERTIES ENVIRONMENT "XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache"
                                ENVIRONMENT_MODIFICATION "CUDA_VISIBLE_DEVICES=set:-1")

# tests/cli preloads it into the program, to see the order of its syncs and renames.
add_library(mutoscope-spy MODULE cli/spy.cpp)
set_target_properties(mutoscope-spy PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

add_executable(mutoscope-all-to-all cli/all_to_all.cpp)
target_link_libraries(mutoscope-all-to-all PRIVATE mutoscope)

# Only the linter reads it here. tests/extending builds it into a copy of the library.
add_library(mutoscope-toy-family OBJECT EXCLUDE_FROM_ALL extending/toy/family.cpp)
target_link_libraries(mutoscope-toy-family PRIVATE mutoscope)
