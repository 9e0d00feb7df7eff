# What find_package(mutoscope) reads.
if(TARGET mutoscope::mutoscope)
  return()
endif()

get_filename_component(_mutoscope "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
add_library(mutoscope::mutoscope SHARED IMPORTED)
set_target_properties(mutoscope::mutoscope PROPERTIES
  IMPORTED_LOCATION "${_mutoscope}/lib/libmutoscope.so"
  IMPORTED_SONAME libmutoscope.so
  INTERFACE_INCLUDE_DIRECTORIES "${_mutoscope}/include"
  INTERFACE_COMPILE_FEATURES cxx_std_20)
# A program has one C++ library, and the archive's may be newer than the compiler's.
if(EXISTS "${_mutoscope}/lib/libstdc++.so.6")
  set_target_properties(mutoscope::mutoscope PROPERTIES INTERFACE_LINK_LIBRARIES "${_mutoscope}/lib/libstdc++.so.6")
endif()
unset(_mutoscope)
