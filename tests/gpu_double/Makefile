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

FACES := $(OUT)/cuda/libcuda.so.1 $(OUT)/cuda/libnvrtc.so.13 $(OUT)/hip/libamdhip64.so

.PHONY: all
all: $(FACES)
.SECONDARY:

$(OUT)/cuda/libcuda.so.1: $(call objects,cuda) $(OUT)/cuda/libgpu_double.so
$(OUT)/cuda/libnvrtc.so.13: $(call objects,nvrtc) $(OUT)/cuda/libgpu_double.so
$(OUT)/hip/libamdhip64.so: $(call objects,hip) $(OUT)/hip/libgpu_double.so
$(FACES):
	$(LINK)

$(OUT)/%/libgpu_double.so: $(call objects,support engine blocks compiler vendor-%)
	$(LINK)

$(call objects,blocks): CXXFLAGS += -O2
$(call objects,compiler): src/shim.hpp src/kernel_abi.hpp

# As one unit, these read the standard headers once.
ENGINE := captures controls devices events graphs kernels memory streams
$(call objects,engine): $(ENGINE:%=src/%.cpp) Makefile
	mkdir -p $(@D) && printf '\043include "src/%s.cpp"\n' $(ENGINE) >$(@:.o=.cpp)
	$(COMPILE) -I. $(@:.o=.cpp)

$(call objects,vendor-cuda vendor-hip): $(call objects,vendor-%): src/vendor.cpp Makefile
	$(COMPILE) -DGPU_DOUBLE_IS_HIP=$(if $(filter hip,$*),true,false) $<

$(OUT)/objects/%.o: src/%.cpp Makefile
	$(COMPILE) $<

-include $(wildcard $(OUT)/objects/*.d)
