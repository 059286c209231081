# make OUT=<dir> builds <dir>/provider/libcximodel-fi.so and <dir>/selftest.
ifndef OUT
$(error set OUT to the build folder)
endif

CXXFLAGS ?= -O2 -g
FLAGS := -std=c++20 -Wall -Wextra -Werror -pthread -fPIC -fvisibility=hidden -I.

.PHONY: all provider
all: provider $(OUT)/selftest
provider: $(OUT)/provider/libcximodel-fi.so

# Each folder is compiled as one unit, which reads the standard headers once.
COMPILE = printf '\043include "%s"\n' $(filter %.cpp,$^) | \
	$(CXX) $(FLAGS) $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS) -o $@ -x c++ -

# Not linked to libfabric, so any copy can load it. Never unloaded, because its thread and its
# signal handler outlive libfabric's dlclose.
$(OUT)/provider/libcximodel-fi.so: $(sort $(wildcard src/*)) Makefile
	@mkdir -p $(@D)
	$(COMPILE) -shared -Wl,-z,nodelete,-z,defs

$(OUT)/selftest: $(sort $(wildcard selftest/* src/*.hpp)) Makefile
	@mkdir -p $(@D)
	$(COMPILE) -lfabric -ldl
