# make OUT=<dir> builds the libraries of an NVIDIA machine in <dir>/cuda, and an AMD one's in <dir>/hip.
ifndef OUT
$(error set OUT to the build folder)
endif

CXXFLAGS ?= -O1 -g1
FLAGS := -std=c++20 -Wall -Wextra -Werror -pthread -fPIC -fno-semantic-interposition \
	-fvisibility-inlines-hidden -MMD -MP
COMPILE = mkdir -p $(@D) && $(CXX) $(FLAGS) $(CPPFLAGS) $(CXXFLAGS) -c -o $@
# Never unloaded, because the threads and the signal handler outlive a dlclose.
LINK = mkdir -p $(@D) && $(CXX) -shared -pthread -Wl,-z,nodelete,-z,defs,-soname,$(@F) \
	-Wl,-Bsymbolic-functions,-rpath,'$$ORIGIN' $(LDFLAGS) -o $@ $^ -ldl
objects = $(patsubst %,$(OUT)/objects/%.o,$(1))

ROCM := libamdhip64.so.7 libhiprtc.so.7 librocfft.so.0 libroctracer64.so.4
CUDA := libcuda.so.1 libcudart.so.13 libnvrtc.so.13
# CuPy is a ROCm build on both machines. It links rocFFT and takes nothing from it.
ON_CUDA := $(addprefix $(OUT)/cuda/,$(CUDA) $(ROCM))
ON_HIP := $(addprefix $(OUT)/hip/,$(ROCM))
# These lie apart, as torch must go on finding the real one, whose every symbol it links.
NCCL := $(OUT)/cuda/nccl/libnccl.so.2 $(OUT)/hip/nccl/librccl.so.1
on_both = $(OUT)/cuda/$(1) $(OUT)/hip/$(1)

.PHONY: all
all: $(ON_CUDA) $(ON_HIP) $(OUT)/hip/libamdhip64.so $(OUT)/rocm $(NCCL)

$(OUT)/cuda/libcuda.so.1: $(call objects,cuda)
$(OUT)/cuda/libcudart.so.13: $(call objects,cudart)
$(OUT)/cuda/libnvrtc.so.13: $(call objects,nvrtc)
$(call on_both,libamdhip64.so.7): $(call objects,hip)
$(call on_both,libhiprtc.so.7): $(call objects,hiprtc)
$(call on_both,libroctracer64.so.4): $(call objects,roctracer)
$(call on_both,libroctracer64.so.4): private LDFLAGS += -Wl,--version-script=src/roctracer.map
$(ON_CUDA): $(OUT)/cuda/libgpu_double.so
$(ON_HIP): $(OUT)/hip/libgpu_double.so
# NVIDIA gives their symbols a version, which is the library's name.
$(OUT)/cuda/libcudart.so.13 $(OUT)/cuda/libnvrtc.so.13: private LDFLAGS += -Wl,--default-symver
$(NCCL): $(call objects,nccl)
$(OUT)/cuda/nccl/libnccl.so.2: $(OUT)/cuda/libgpu_double.so
$(OUT)/hip/nccl/librccl.so.1: $(OUT)/hip/libgpu_double.so
$(ON_CUDA) $(ON_HIP) $(NCCL):
	$(LINK)

$(OUT)/hip/libamdhip64.so: $(OUT)/hip/libamdhip64.so.7
	ln -sf $(<F) $@

# A new copy, since the compiler's cache knows a folder of headers by its age.
$(OUT)/rocm: $(shell find rocm -type f)
	rm -rf $@ && mkdir -p $(@D) && cp -r rocm $@

$(call on_both,libgpu_double.so): $(OUT)/%/libgpu_double.so: \
		$(call objects,support engine blocks compiler vendor-%)
	$(LINK)

$(call objects,blocks): CXXFLAGS += -O2
$(call objects,compiler): src/shim.hpp src/kernel_abi.hpp src/hip_builtins.hpp

# As one unit, these read the standard headers once.
ENGINE := captures conditionals controls devices events graphs kernels memory ordering streams
$(call objects,engine): $(ENGINE:%=src/%.cpp) Makefile
	mkdir -p $(@D) && printf '\043include "src/%s.cpp"\n' $(ENGINE) >$(@:.o=.cpp)
	$(COMPILE) -I. $(@:.o=.cpp)

$(call objects,vendor-cuda vendor-hip): $(call objects,vendor-%): src/vendor.cpp Makefile
	$(COMPILE) -DGPU_DOUBLE_IS_HIP=$(if $(filter hip,$*),true,false) $<

$(OUT)/objects/%.o: src/%.cpp Makefile
	$(COMPILE) $<

-include $(wildcard $(OUT)/objects/*.d)
