cmake_minimum_required(VERSION 3.18)
project(consumer C)

find_package(MPI REQUIRED)
find_package(mpistream 0.1 REQUIRED)

add_executable(halo_after ../../../examples/c/halo_after.c)
set_target_properties(halo_after PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(halo_after PRIVATE -Wall -Wextra -pedantic -Werror)
# In the wrong order, which the package must put right.
target_link_libraries(halo_after MPI::MPI_C mpistream::mpistream)
