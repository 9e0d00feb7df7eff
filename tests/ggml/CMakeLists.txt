add_executable(mutoscope-ggml-tests backend_test.cpp)
target_link_libraries(mutoscope-ggml-tests PRIVATE mutoscope-ggml GTest::gtest_main)
target_compile_options(mutoscope-ggml-tests PRIVATE -O0)
gtest_discover_tests(mutoscope-ggml-tests DISCOVERY_MODE PRE_TEST
                     PROPERTIES ENVIRONMENT "XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache")

# tests/cli preloads it into the program, to see and to spoil what ggml does.
add_library(mutoscope-ggml-spy MODULE spy.cpp)
target_link_libraries(mutoscope-ggml-spy PRIVATE ggml::ggml ${CMAKE_DL_LIBS})
set_target_properties(mutoscope-ggml-spy PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
