// The program's attributes on MPI_COMM_SELF, whose callbacks are its last code in MPI_Finalize.
#pragma once

namespace ms::c {

// Runs those callbacks, newest first, as MPI_Finalize would. Returns the first error.
int delete_self_attributes();

}  // namespace ms::c
