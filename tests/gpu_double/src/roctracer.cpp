// What CuPy must find of rocTracer in order to be imported.
#include "support.hpp"

GPU_DOUBLE_UNMODELLED(roctracer_start)
GPU_DOUBLE_UNMODELLED(roctracer_stop)
