// hipRTC's face.
#include "compiler.hpp"

GPU_DOUBLE_COMPILER_FACE(hiprtc, Code, true)
