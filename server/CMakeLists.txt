# A module, so that the library and the other commands need neither SQLite nor the page.
# cpp-httplib's own package files would turn on TLS and compression, which a proxy does better.
find_path(MUTOSCOPE_HTTPLIB_FOLDER httplib.h)
pkg_check_modules(sqlite QUIET IMPORTED_TARGET sqlite3>=3.37)
if(NOT MUTOSCOPE_HTTPLIB_FOLDER OR NOT sqlite_FOUND)
  message(NOTICE "The server is left out, for want of cpp-httplib and SQLite.")
  return()
endif()

file(GLOB server_sources CONFIGURE_DEPENDS *.cpp)
add_library(mutoscope-server SHARED ${server_sources})
compile_by_folder(mutoscope-server "/http.cpp")  # cpp-httplib alone takes as long as the rest.
target_include_directories(mutoscope-server PRIVATE .)
target_include_directories(mutoscope-server SYSTEM PRIVATE "${MUTOSCOPE_HTTPLIB_FOLDER}")
target_link_libraries(mutoscope-server PRIVATE mutoscope PkgConfig::sqlite PkgConfig::archive_libraries)
embed_folder(mutoscope-server page_files page_files.h "${CMAKE_CURRENT_SOURCE_DIR}/page")
add_dependencies(mutoscope-cli mutoscope-server)
