// NVRTC's face.
#include "compiler.hpp"

GPU_DOUBLE_COMPILER_FACE(nvrtc, CUBIN, false)
