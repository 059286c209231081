// The engine is linked once for each vendor, with this alone compiled differently.
#include "engine.hpp"

const bool gpu_double::kIsHip = GPU_DOUBLE_IS_HIP;
