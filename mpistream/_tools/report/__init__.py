"""What `mpistream report` makes of the files that MPISTREAM_TRACE leaves."""
