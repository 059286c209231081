"""Predicts times on machines that are not at hand, from the real schedules. It needs no MPI."""
