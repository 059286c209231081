# make OUT=<dir> builds <dir>/cuda/{libcuda.so.1,libnvrtc.so.13} and <dir>/hip/libamdhip64.so.
ifndef OUT
$(error set OUT to the build folder)
endif

CXXFLAGS ?= -O1 -g1
FLAGS := -std=c++20 -Wall -Wextra -Werror -pthread -fPIC -fvisibility=hidden -MMD
objects = $(patsubst %,$(OUT)/objects/%.o,$(1))
ENGINE := $(call objects,support engine blocks)

.PHONY: all
all: $(OUT)/cuda/libcuda.so.1 $(OUT)/cuda/libnvrtc.so.13 $(OUT)/hip/libamdhip64.so

$(OUT)/cuda/libcuda.so.1: $(ENGINE) $(call objects,cuda)
$(OUT)/cuda/libnvrtc.so.13: $(call objects,support compiler nvrtc)
$(OUT)/hip/libamdhip64.so: $(ENGINE) $(call objects,compiler hip)
$(call objects,blocks): CXXFLAGS += -O2
$(call objects,compiler): src/shim.hpp src/kernel_abi.hpp

# Never unloaded, because the threads and the signal handler outlive a dlclose.
$(OUT)/cuda/libcuda.so.1 $(OUT)/cuda/libnvrtc.so.13 $(OUT)/hip/libamdhip64.so:
	@mkdir -p $(@D)
	$(CXX) -shared -pthread -Wl,-z,nodelete,-z,defs,-soname,$(@F) $(LDFLAGS) -o $@ $^ -ldl

# As one unit, these read the standard headers once.
$(call objects,engine): $(patsubst %,src/%.cpp,memory streams kernels controls) Makefile
	@mkdir -p $(@D)
	printf '\043include "%s"\n' $(sort $(filter %.cpp,$^)) | \
		$(CXX) $(FLAGS) $(CPPFLAGS) $(CXXFLAGS) -c -o $@ -x c++ -

$(OUT)/objects/%.o: src/%.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(CPPFLAGS) $(CXXFLAGS) -c -o $@ $<

-include $(wildcard $(OUT)/objects/*.d)
