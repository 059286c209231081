# make OUT=<dir> builds <dir>/provider/libcximodel-fi.so and <dir>/selftest.
ifndef OUT
$(error set OUT to the build folder)
endif

CXXFLAGS ?= -O2 -g
FLAGS := -std=c++20 -Wall -Wextra -Werror -pthread -fPIC -fvisibility=hidden -MMD -I.
MODEL := $(patsubst %.cpp,$(OUT)/objects/%.o,$(wildcard src/*.cpp))
TESTS := $(patsubst %.cpp,$(OUT)/objects/%.o,$(wildcard selftest/*.cpp))

.PHONY: all provider
all: provider $(OUT)/selftest
provider: $(OUT)/provider/libcximodel-fi.so

# Not linked to libfabric, so any copy can load it. Never unloaded, because its thread and its
# signal handler outlive libfabric's dlclose.
$(OUT)/provider/libcximodel-fi.so: $(MODEL)
	@mkdir -p $(@D)
	$(CXX) -shared -pthread -Wl,-z,nodelete,-z,defs $(LDFLAGS) -o $@ $^

$(OUT)/selftest: $(TESTS)
	$(CXX) -pthread $(LDFLAGS) -o $@ $^ -lfabric -ldl

$(OUT)/objects/%.o: %.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(CPPFLAGS) $(CXXFLAGS) -c -o $@ $<

-include $(MODEL:.o=.d) $(TESTS:.o=.d)
