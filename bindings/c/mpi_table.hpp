#pragma once

#include <mpi.h>

#include "mpistream_core.h"

namespace ms::c {

// The calls that the core makes on `comm`.
ms_mpi mpi_table(MPI_Comm comm);

}  // namespace ms::c
