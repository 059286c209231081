"""What lies under a Queue: the native stream, its kernels, and winding them up at exit."""
