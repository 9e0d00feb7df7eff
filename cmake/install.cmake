# The binaries are installed as they are: they find each other by relative paths, and the libraries of others where the
# build did. install(TARGETS) would have CMake pad the build's own search paths with the working folder.
foreach(name IN ITEMS "" -cli -cpu -cuda -curl -demos -ggml -heif -mpi -nccl -server)
  if(TARGET mutoscope${name})
    get_target_property(type mutoscope${name} TYPE)
    install(PROGRAMS "$<TARGET_FILE:mutoscope${name}>" DESTINATION "$<IF:$<STREQUAL:${type},EXECUTABLE>,bin,lib>")
  endif()
endforeach()

if(SKBUILD)
  install(PROGRAMS "$<TARGET_FILE:mutoscope-python>" DESTINATION .)
  if(MUTOSCOPE_BUNDLE_FROM)
    install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY WORKING_DIRECTORY [[${PROJECT_SOURCE_DIR}]] COMMAND
      [[${Python_EXECUTABLE}]] tools/packaging/bundle.py [[${MUTOSCOPE_BUNDLE_FROM}]] \"\${CMAKE_INSTALL_PREFIX}\")")
  endif()
  return()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(mutoscope-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/mutoscope-config.cmake "${PROJECT_BINARY_DIR}/mutoscope-config-version.cmake"
        DESTINATION lib/cmake/mutoscope)
install(DIRECTORY include/mutoscope DESTINATION include)
install(FILES LICENSE README.md DESTINATION share/doc/mutoscope)
install(DIRECTORY docs examples DESTINATION share/doc/mutoscope PATTERN __pycache__ EXCLUDE)

# Only so that the linter knows how it is compiled.
add_executable(mutoscope-example EXCLUDE_FROM_ALL examples/generate.cpp)
target_link_libraries(mutoscope-example PRIVATE mutoscope)
