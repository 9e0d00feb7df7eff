cmake_minimum_required(VERSION 3.25)
project(mutoscope VERSION 0.1.0 LANGUAGES CXX)

option(MUTOSCOPE_CPU "Build the cpu back end, which needs oneDNN and Highway" ON)
option(MUTOSCOPE_TESTS "Build the tests" ON)
option(MUTOSCOPE_PYTHON "Build the Python package" ON)
option(MUTOSCOPE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# The kernels' roundings are a contract, so the compiler may not fuse a product and a sum of its own accord.
# Leaving out optional fields is how argument structs are meant to be used.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wno-missing-field-initializers)
if(MUTOSCOPE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1")
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/unity.cmake)

find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(text_libraries REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)
pkg_check_modules(archive_libraries REQUIRED IMPORTED_TARGET libdeflate libzstd)
pkg_check_modules(exif REQUIRED libexif)
find_path(MUTOSCOPE_BOOST_FOLDER boost/process/v1/child.hpp REQUIRED DOC "The headers of Boost 1.86 or later")
find_program(MUTOSCOPE_FFMPEG ffmpeg DOC "The ffmpeg to use when there is none on PATH")
if(MUTOSCOPE_FFMPEG)
  file(MAKE_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
  file(CREATE_LINK "${MUTOSCOPE_FFMPEG}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ffmpeg" SYMBOLIC)
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(backends/(cpu|cuda)|ranks/(mpi|nccl)|hub/curl|formats/libheif|model_files/demos)/")
add_library(mutoscope SHARED ${library_sources})
compile_by_folder(mutoscope)
target_include_directories(mutoscope PUBLIC include src)
target_link_libraries(mutoscope PUBLIC nlohmann_json::nlohmann_json Threads::Threads
                                PRIVATE Eigen3::Eigen PkgConfig::text_libraries PkgConfig::archive_libraries
                                        ${exif_LINK_LIBRARIES} ${CMAKE_DL_LIBS})
set_source_files_properties(src/formats/exif.cpp PROPERTIES INCLUDE_DIRECTORIES "${exif_INCLUDE_DIRS}")
target_include_directories(mutoscope SYSTEM PRIVATE "${MUTOSCOPE_BOOST_FOLDER}")
set_source_files_properties(src/platform/child.cpp PROPERTIES COMPILE_DEFINITIONS
  "BOOST_PROCESS_USE_STD_FS;BOOST_POSIX_HAS_VFORK=1")
target_compile_options(mutoscope PRIVATE -fno-semantic-interposition)
set_source_files_properties(src/api/job_facts.cpp PROPERTIES COMPILE_DEFINITIONS MUTOSCOPE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(src/adapters/svd.cpp PROPERTIES COMPILE_DEFINITIONS EIGEN_NO_DEBUG)
# Plain loops over elements, which -O2 leaves scalar.
set_source_files_properties(src/core/dtype.cpp src/core/quantized.cpp src/core/encoded.cpp src/adapters/delta.cpp
  src/adapters/patching.cpp PROPERTIES COMPILE_OPTIONS -O3)

include(cmake/embed.cmake)
embed_folder(mutoscope preset_files api/preset_files.h "${PROJECT_SOURCE_DIR}/presets")
add_library(mutoscope-demos SHARED src/model_files/demos/module.cpp)
target_include_directories(mutoscope-demos PRIVATE include src)
embed_folder(mutoscope-demos demo_files model_files/demos/files.h "${PROJECT_SOURCE_DIR}/models/demo")
embed_folder(mutoscope-demos causal_demo_files model_files/demos/files.h "${PROJECT_SOURCE_DIR}/models/demo-causal")
add_dependencies(mutoscope mutoscope-demos)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(mutoscope-cli ${cli_sources})
compile_by_folder(mutoscope-cli)
# The command line does no heavy work, and CLI11 is slow to optimise.
target_compile_options(mutoscope-cli PRIVATE -Og)
set_target_properties(mutoscope-cli PROPERTIES OUTPUT_NAME mutoscope)
target_link_libraries(mutoscope-cli PRIVATE mutoscope CLI11::CLI11)
target_compile_definitions(mutoscope-cli PRIVATE MUTOSCOPE_VERSION="${PROJECT_VERSION}")

# A module that the library loads at run time, so that the program starts without oneDNN.
if(MUTOSCOPE_CPU)
  find_package(dnnl REQUIRED)
  find_package(hwy REQUIRED)
  find_package(OpenMP REQUIRED)
  file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/backends/cpu/*.cpp)
  add_library(mutoscope-cpu SHARED ${cpu_sources})
  compile_by_folder(mutoscope-cpu "/simd/")  # Highway has each of those include itself once for every target.
  target_link_libraries(mutoscope-cpu PUBLIC mutoscope hwy::hwy PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
  target_compile_options(mutoscope-cpu PRIVATE -fno-semantic-interposition)
  # AVX-512 with and without VNNI, AVX2 and the baseline. Every further target would be compiled for no gain.
  target_compile_definitions(mutoscope-cpu PUBLIC
    "HWY_DISABLED_TARGETS=~(HWY_AVX3_DL|HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR)")
  add_dependencies(mutoscope-cli mutoscope-cpu)
endif()

pkg_check_modules(mpi QUIET IMPORTED_TARGET ompi-c>=4)
if(mpi_FOUND)
  file(GLOB mpi_sources CONFIGURE_DEPENDS src/ranks/mpi/*.cpp)
  add_library(mutoscope-mpi SHARED ${mpi_sources})
  compile_by_folder(mutoscope-mpi)
  target_link_libraries(mutoscope-mpi PRIVATE mutoscope PkgConfig::mpi)
  target_compile_definitions(mutoscope-mpi PRIVATE OMPI_SKIP_MPICXX)
  add_dependencies(mutoscope-cli mutoscope-mpi)
else()
  message(NOTICE "Running on several ranks is left out, for want of Open MPI.")
endif()

# libcurl's own package files ask for the headers of everything that it was built with.
set(CURL_NO_CURL_CMAKE ON)
find_package(CURL 7.87 QUIET)
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(CURL_FOUND AND OpenSSL_FOUND)
  add_library(mutoscope-curl SHARED src/hub/curl/curl_web.cpp)
  target_link_libraries(mutoscope-curl PRIVATE mutoscope CURL::libcurl OpenSSL::Crypto)
  add_dependencies(mutoscope-cli mutoscope-curl)
else()
  message(NOTICE "Downloading models is left out, for want of libcurl and OpenSSL.")
endif()

pkg_check_modules(heif QUIET IMPORTED_TARGET libheif>=1.13)
if(heif_FOUND)
  add_library(mutoscope-heif SHARED src/formats/libheif/image.cpp)
  target_link_libraries(mutoscope-heif PRIVATE mutoscope PkgConfig::heif)
  add_dependencies(mutoscope-cli mutoscope-heif)
else()
  message(NOTICE "Reading HEIC and AVIF images is left out, for want of libheif.")
endif()

add_subdirectory(server)
include(cmake/cuda.cmake)

add_executable(mutoscope-worker tools/bench/worker.cpp)
target_link_libraries(mutoscope-worker PRIVATE mutoscope)
add_executable(mutoscope-steps tools/gpu/steps.cpp)
target_link_libraries(mutoscope-steps PRIVATE mutoscope)
add_executable(mutoscope-attention EXCLUDE_FROM_ALL tools/bench/attention.cpp)
target_link_libraries(mutoscope-attention PRIVATE mutoscope)

if(MUTOSCOPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

add_subdirectory(python)
include(cmake/install.cmake)
