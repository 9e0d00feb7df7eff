if(MUTOSCOPE_SANITIZE OR NOT MUTOSCOPE_PYTHON)
  return()
endif()
find_package(Python 3.11 QUIET GLOBAL
             COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
if(Python_FOUND)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2.12 CONFIG QUIET)
endif()
if(SKBUILD AND NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs Python's headers, which Debian and Ubuntu have in python3-dev.")
elseif(NOT nanobind_FOUND)
  message(NOTICE "The Python package is left out, for want of Python's headers and nanobind.")
  return()
endif()
set(Python_EXECUTABLE "${Python_EXECUTABLE}" PARENT_SCOPE)

# Debian's pyconfig.h includes one from /usr/include, where conda-forge's compiler doesn't look.
if(Python_INCLUDE_DIRS MATCHES "^/usr/include/")
  add_compile_options(-idirafter /usr/include)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)  # nanobind's own sources are not for the linter
file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(mutoscope-python STABLE_ABI NB_SUPPRESS_WARNINGS ${native_sources})
compile_by_folder(mutoscope-python)
target_link_libraries(mutoscope-python PRIVATE mutoscope)
target_compile_definitions(mutoscope-python PRIVATE MUTOSCOPE_VERSION="${PROJECT_VERSION}")

# build/python/mutoscope is laid out as the wheel is, so that it can be imported.
set(package "${CMAKE_CURRENT_BINARY_DIR}/mutoscope")
set_target_properties(mutoscope-python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}" EXPORT_COMPILE_COMMANDS ON
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")
file(GLOB files CONFIGURE_DEPENDS mutoscope/*.py*)
file(MAKE_DIRECTORY "${package}")
foreach(path IN LISTS files CMAKE_LIBRARY_OUTPUT_DIRECTORY CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK "${path}" "${package}/${name}" SYMBOLIC)
endforeach()
