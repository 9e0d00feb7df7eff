# The back end over a simulated GPU. It has the module's name, so that a copy of the program loads it in its place.
file(GLOB simulated_sources CONFIGURE_DEPENDS simulated/*.cpp)
add_library(mutoscope-simulated-cuda SHARED ${simulated_sources})
target_link_libraries(mutoscope-simulated-cuda PUBLIC mutoscope-cuda-host)
target_compile_options(mutoscope-simulated-cuda PRIVATE -fno-strict-aliasing -fno-semantic-interposition)
set_target_properties(mutoscope-simulated-cuda PROPERTIES
  OUTPUT_NAME mutoscope-cuda LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/simulated")

add_executable(mutoscope-simulated-gpu-tests backend_test.cpp)
target_link_libraries(mutoscope-simulated-gpu-tests PRIVATE mutoscope-simulated-cuda GTest::gtest_main)
target_compile_definitions(mutoscope-simulated-gpu-tests PRIVATE MUTOSCOPE_SIMULATED)
target_compile_options(mutoscope-simulated-gpu-tests PRIVATE -O0)
gtest_discover_tests(mutoscope-simulated-gpu-tests DISCOVERY_MODE PRE_TEST TEST_PREFIX Simulated)

if(TARGET mutoscope-cuda)
  add_executable(mutoscope-gpu-tests backend_test.cpp libraries_test.cpp)
  target_link_libraries(mutoscope-gpu-tests PRIVATE mutoscope-cuda GTest::gtest_main ${CMAKE_DL_LIBS})
  target_compile_definitions(mutoscope-gpu-tests PRIVATE MUTOSCOPE_DRIVER_STUB="${cuda_driver_stub}")
  target_compile_options(mutoscope-gpu-tests PRIVATE -O0)
  gtest_discover_tests(mutoscope-gpu-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endif()

if(TARGET mutoscope-nccl-host)
  add_library(mutoscope-simulated-nccl SHARED simulated_nccl.cpp)
  target_link_libraries(mutoscope-simulated-nccl PRIVATE mutoscope-nccl-host mutoscope-simulated-cuda)
  set_target_properties(mutoscope-simulated-nccl PROPERTIES
    OUTPUT_NAME mutoscope-nccl LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/simulated")
endif()
