# Most of a small file's compile time goes to the standard headers and their templates. So the sources of each folder
# are compiled as one unit, which takes about a third of the time. Their private names must therefore differ.
option(MUTOSCOPE_UNITY "Compile each folder's sources as one unit" ON)

# Sources that match the optional pattern stay on their own.
function(compile_by_folder target)
  # The units name their sources by relative paths, so that ccache knows them in another copy of the tree.
  set_target_properties(${target} PROPERTIES
                        UNITY_BUILD ${MUTOSCOPE_UNITY} UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  get_target_property(sources ${target} SOURCES)
  if(ARGC GREATER 1)
    list(FILTER sources EXCLUDE REGEX "${ARGV1}")
  endif()
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
