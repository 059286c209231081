# Defines MPI Advance's target, which here is mpistream.
include("${CMAKE_CURRENT_LIST_DIR}/../mpistream/mpistream-config.cmake")

if(NOT TARGET MPIAdvance::stream-triggering)
  add_library(MPIAdvance::stream-triggering INTERFACE IMPORTED)
  set_target_properties(MPIAdvance::stream-triggering PROPERTIES INTERFACE_LINK_LIBRARIES
                                                                 mpistream::mpistream)
endif()
