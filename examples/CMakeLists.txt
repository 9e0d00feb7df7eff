# cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_MUTOSCOPE_IS && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(example LANGUAGES CXX)

find_package(mutoscope 0.1 REQUIRED)
add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE mutoscope::mutoscope)
