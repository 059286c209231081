# As a user of MPI Advance writes it.
cmake_minimum_required(VERSION 3.18)
project(advance_cases LANGUAGES CXX)

find_package(stream-triggering REQUIRED)

set_source_files_properties(cases.c PROPERTIES LANGUAGE CXX)
add_executable(cases cases.c)
target_compile_options(cases PRIVATE -Wall -Wextra -Werror)
target_link_libraries(cases PRIVATE MPIAdvance::stream-triggering ${CMAKE_DL_LIBS})
