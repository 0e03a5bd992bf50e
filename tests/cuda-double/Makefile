# Builds the test double in OUT, under each of the names by which NVIDIA's libraries are looked for.
OUT ?= $(CURDIR)/../../target/cuda-double
NAMES = $(addprefix $(OUT)/,libnvrtc.so libcublas.so libcusolver.so)
CXXFLAGS = -std=c++20 -O1 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -DKERNEL_HEADER='"$(CURDIR)/kernel.h"'
SHARED = -shared -Wl,-z,nodelete

# The driver alone is for use with NVIDIA's own NVRTC.
all: $(NAMES) $(OUT)/driver-only/libcuda.so

$(OUT)/%.o: %.cpp $(wildcard *.h)
	mkdir -p $(OUT)
	$(CXX) $(CXXFLAGS) -c $< -o $@

$(OUT)/libcuda.so: $(patsubst %.cpp,$(OUT)/%.o,$(wildcard *.cpp))
	$(CXX) $(SHARED) $^ -o $@ -l:libopenblas.so.0

$(OUT)/driver-only/libcuda.so: $(OUT)/driver.o $(OUT)/modules.o
	mkdir -p $(@D)
	$(CXX) $(SHARED) $^ -o $@

$(NAMES): $(OUT)/libcuda.so
	ln -sf libcuda.so $@
