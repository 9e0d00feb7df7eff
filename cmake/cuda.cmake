# The CUDA module. nvcc compiles three files, so it is run as a plain command: CMake's own support for the language can't
# follow a change of toolkit within a build folder.
set(MUTOSCOPE_CUDA AUTO CACHE STRING "Build the cuda back end: ON, OFF, or AUTO for where there are a GPU and a toolkit")
set(MUTOSCOPE_CUDA_ROOT "" CACHE PATH "The toolkit, if its nvcc is not on PATH")
if(NOT MUTOSCOPE_CUDA)
  return()
endif()

# Sets `cuda_lacks` to what is missing.
macro(find_toolkit)
  find_program(nvcc nvcc NO_CACHE HINTS "${MUTOSCOPE_CUDA_ROOT}" ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(nvcc)
    file(REAL_PATH "${nvcc}" real_nvcc)
    cmake_path(SET cuda_root NORMALIZE "${real_nvcc}/../..")
    set(hints NO_CACHE HINTS "${cuda_root}" "${cuda_root}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux" ENV CUDNN_PATH)
    find_path(cuda_headers cublasLt.h ${hints} PATH_SUFFIXES include)
    find_path(cudnn_headers cudnn_graph.h ${hints} PATH_SUFFIXES include)
    find_library(cuda_runtime cudart_static ${hints} PATH_SUFFIXES lib lib64)
    find_library(cuda_blas cublasLt ${hints} PATH_SUFFIXES lib lib64)
    find_library(cuda_dnn cudnn ${hints} PATH_SUFFIXES lib lib64)
    find_library(cuda_driver_stub cuda ${hints} PATH_SUFFIXES lib/stubs lib64/stubs NO_DEFAULT_PATH)
    find_path(nccl_headers nccl.h ${hints} PATH_SUFFIXES include)
    find_library(nccl_library nccl ${hints} PATH_SUFFIXES lib lib64)
    execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE gpu_codes ERROR_QUIET)
  endif()
  if(cudnn_headers)
    file(STRINGS "${cudnn_headers}/cudnn_graph.h" cudnn_attention REGEX "SDPA_FWD_DESCRIPTOR")
  endif()
  if(NOT gpu_codes MATCHES "sm_120")
    set(cuda_lacks "nvcc 12.8 or later")
  elseif(NOT (cuda_headers AND cuda_runtime AND cuda_blas))
    set(cuda_lacks "the CUDA runtime and cuBLASLt")
  elseif(NOT (cudnn_attention AND cuda_dnn))
    set(cuda_lacks "cuDNN 9.13 or later")
  endif()
endmacro()

find_toolkit()
if(cuda_lacks AND MUTOSCOPE_CUDA STREQUAL "AUTO")
  message(NOTICE "The cuda back end is left out, for want of ${cuda_lacks}. `make CUDA=1` installs a toolkit.")
  return()
elseif(cuda_lacks)
  message(FATAL_ERROR "The cuda back end needs ${cuda_lacks}. `make CUDA=1` installs a toolkit.")
endif()

file(GLOB cuda_sources CONFIGURE_DEPENDS src/backends/cuda/*.cpp)
add_library(mutoscope-cuda-host OBJECT ${cuda_sources})
set_target_properties(mutoscope-cuda-host PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(mutoscope-cuda-host SYSTEM PUBLIC "${cuda_headers}" "${cudnn_headers}")
target_link_libraries(mutoscope-cuda-host PUBLIC mutoscope)

# NVIDIA's driver can't start under ASan, so that build has only the simulated GPU.
if(MUTOSCOPE_SANITIZE)
  return()
endif()

if(nccl_headers AND nccl_library)
  add_library(mutoscope-nccl-host OBJECT src/ranks/nccl/nccl_group.cpp)
  set_target_properties(mutoscope-nccl-host PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(mutoscope-nccl-host SYSTEM PUBLIC "${cuda_headers}" "${nccl_headers}")
  target_link_libraries(mutoscope-nccl-host PUBLIC mutoscope)
endif()

# Without a GPU, only the tests use what is above, on the simulated one. Under WSL the device is /dev/dxg.
execute_process(COMMAND nvidia-smi -L RESULT_VARIABLE no_gpu_listed OUTPUT_QUIET ERROR_QUIET)
if(MUTOSCOPE_CUDA STREQUAL "AUTO" AND no_gpu_listed AND NOT EXISTS /dev/nvidiactl AND NOT EXISTS /dev/dxg)
  message(NOTICE "The cuda back end is left out, for want of a GPU. `make CUDA=1` builds it all the same.")
  return()
endif()

# A spill or a stack frame fails the build. Compressed, the code takes a fifth of the room.
function(compile_for_gpus source)
  cmake_path(GET source STEM name)
  list(TRANSFORM ARGN PREPEND "-gencode=" OUTPUT_VARIABLE targets)
  add_custom_command(
    OUTPUT ${name}.o DEPFILE ${name}.d DEPENDS ${source} VERBATIM
    COMMAND "${nvcc}" -ccbin "${CMAKE_CXX_COMPILER}" -std=c++20 -O2 -Xcompiler=-fPIC --threads=2 -MD -MF ${name}.d
            -Xfatbin=-compress-all --compress-mode=size
            --fmad=false -Werror=all-warnings -Xptxas=--warn-on-spills,--warn-on-local-memory-usage ${targets}
            -I "${PROJECT_SOURCE_DIR}/src" -c "${PROJECT_SOURCE_DIR}/${source}" -o ${name}.o)
endfunction()

# sm_80's code also runs on sm_86 and sm_89, and the PTX serves all later GPUs. Only sm_89's own converts fp8 at once.
set(generations arch=compute_80,code=sm_80 "arch=compute_90,code=[sm_90,compute_90]" arch=compute_120,code=sm_120)
compile_for_gpus(src/backends/cuda/launch.cu ${generations} arch=compute_89,code=sm_89)
compile_for_gpus(src/backends/cuda/tensor_cores/ampere.cu ${generations})
compile_for_gpus(src/backends/cuda/tensor_cores/hopper.cu arch=compute_90a,code=sm_90a)
add_library(mutoscope-cuda SHARED launch.o ampere.o hopper.o)
target_link_libraries(mutoscope-cuda PUBLIC mutoscope-cuda-host "${cuda_blas}" "${cuda_dnn}"
                                     PRIVATE "${cuda_runtime}" rt ${CMAKE_DL_LIBS})
add_dependencies(mutoscope-cli mutoscope-cuda)

# A module of its own, so that a run on one GPU needs no NCCL.
if(TARGET mutoscope-nccl-host)
  add_library(mutoscope-nccl SHARED)
  target_link_libraries(mutoscope-nccl PRIVATE mutoscope-nccl-host "${nccl_library}")
  add_dependencies(mutoscope-cli mutoscope-nccl)
else()
  message(NOTICE "Several GPUs will exchange through the host, for want of NCCL.")
endif()
