// NVRTC's face.
#include "compiler.hpp"

GPU_DOUBLE_COMPILER_FACE(nvrtc, CUBIN, false)

GPU_DOUBLE_UNMODELLED(nvrtcAddNameExpression)
GPU_DOUBLE_UNMODELLED(nvrtcGetLoweredName)
GPU_DOUBLE_UNMODELLED(nvrtcGetPTX)
GPU_DOUBLE_UNMODELLED(nvrtcGetPTXSize)
