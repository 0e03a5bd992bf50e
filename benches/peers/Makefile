# Builds a driver for each peer into $(OUT). With BLAS= they leave Cholesky out, and need no OpenBLAS.
OUT ?= ../../target/peers
FLAGS = -O2 -Wall -Wextra -Werror -ffp-contract=off
MKL ?= $(abspath $(OUT)/../mkl/lib)
BLAS ?= -lopenblas
COMMON = $(OUT)/main.o $(BLAS) -lm
HEAT = $(addprefix heat-,0_original 1_one_loop 2_one_scope 3_shared)

all: $(addprefix $(OUT)/,plain openmp-gcc openmp-llvm starpu starpu-mpi tbb lapack scalapack scalapack-mkl mpi neardag-c neardag-step task-costs-c $(HEAT) loops-gcc loops-llvm)

$(OUT)/main.o: main.c cell.h peer.h
	mkdir -p $(OUT)
	gcc $(FLAGS) $(if $(BLAS),,-DWITHOUT_BLAS) -c $< -o $@

$(OUT)/plain: plain.c $(OUT)/main.o
	gcc $(FLAGS) $< $(COMMON) -o $@

$(OUT)/openmp-gcc: openmp.c $(OUT)/main.o
	gcc $(FLAGS) -fopenmp $< $(COMMON) -o $@

$(OUT)/openmp-llvm: openmp.c $(OUT)/main.o
	clang $(FLAGS) -fopenmp $< $(COMMON) -o $@

$(OUT)/starpu: STARPU = $(shell pkg-config --list-all | grep -o '^starpu-[0-9.]*' | tail -n 1)
$(OUT)/starpu: starpu.c $(OUT)/main.o
	gcc $(FLAGS) $< $(COMMON) $(shell pkg-config --cflags --libs $(STARPU)) -o $@

$(OUT)/starpu-mpi: STARPU = $(shell pkg-config --list-all | grep -o '^starpumpi-[0-9.]*' | sort | tail -n 1)
$(OUT)/starpu-mpi: starpu_mpi.c $(OUT)/main.o
	mpicc $(FLAGS) $< $(shell pkg-config --cflags --libs $(STARPU)) -o $@

$(OUT)/scalapack: scalapack.c $(OUT)/main.o
	mpicc $(FLAGS) $< -lscalapack-openmpi -lopenblas -lm -o $@

$(OUT)/scalapack-mkl: scalapack.c $(OUT)/main.o
	mpicc $(FLAGS) $< -L$(MKL) -Wl,-rpath,$(MKL),--no-as-needed $(addprefix -lmkl_,scalapack_lp64 intel_lp64 sequential core blacs_openmpi_lp64) -lm -o $@

$(OUT)/lapack: lapack.c $(OUT)/main.o
	gcc $(FLAGS) -D_GNU_SOURCE $< -ldl -lm -o $@

$(OUT)/tbb: tbb.cpp $(OUT)/main.o
	g++ -std=c++17 $(FLAGS) $< $(COMMON) -ltbb -o $@

$(OUT)/mpi: mpi.c cell.h $(OUT)/main.o
	mpicc $(FLAGS) $< -lm -o $@

$(OUT)/libneardag.so.0: $(OUT)/../release/libneardag_capi.so ../../capi/include/neardag.h $(OUT)/main.o
	ln -sf ../release/libneardag_capi.so $@

NEARDAG = -I../../capi/include $(OUT)/libneardag.so.0 -Wl,-rpath,'$$ORIGIN'
$(OUT)/neardag-c: neardag.c $(OUT)/libneardag.so.0
	gcc $(FLAGS) $< $(NEARDAG) -o $@

$(OUT)/neardag-step: neardag_step.c cell.h $(OUT)/libneardag.so.0
	gcc $(FLAGS) $< $(NEARDAG) -lm -o $@

$(OUT)/task-costs-c: task_costs.c $(OUT)/libneardag.so.0
	gcc $(FLAGS) $< $(NEARDAG) -o $@

$(OUT)/heat-%: ../../examples/c/heat/%.c ../../examples/c/heat/heat.h $(OUT)/libneardag.so.0
	mpicc $(FLAGS) -O3 -fopenmp -Wl,--as-needed $< $(NEARDAG) -o $@

$(OUT)/loops-gcc: loops.c $(OUT)/main.o
	gcc $(FLAGS) -O3 -fopenmp $< -o $@

$(OUT)/loops-llvm: loops.c $(OUT)/main.o
	clang $(FLAGS) -O3 -fopenmp $< -o $@

.PHONY: all
