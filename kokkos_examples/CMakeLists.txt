cmake_minimum_required(VERSION 3.16)
project(mpistream_kokkos_examples LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(mpistream REQUIRED)
find_package(Kokkos REQUIRED)

add_library(stream_halo INTERFACE)
target_include_directories(stream_halo INTERFACE halo)
target_compile_features(stream_halo INTERFACE cxx_std_17)
target_link_libraries(stream_halo INTERFACE mpistream::mpistream Kokkos::kokkos)
# The target of Trilinos's Kokkos lacks its headers' folder.
target_include_directories(stream_halo SYSTEM INTERFACE ${Kokkos_INCLUDE_DIRS})

foreach(name pingpong life jacobi)
  add_executable(${name} programs/${name}.cpp)
  target_link_libraries(${name} PRIVATE stream_halo)
endforeach()
