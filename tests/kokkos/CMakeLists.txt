cmake_minimum_required(VERSION 3.16)
project(mpistream_kokkos_tests LANGUAGES CXX)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Werror)
add_subdirectory(../../kokkos_examples examples)

add_executable(halo_cases halo_cases.cpp)
target_link_libraries(halo_cases PRIVATE stream_halo)
# Optimising its many instantiations would take longer than running them.
target_compile_options(halo_cases PRIVATE -O0)
