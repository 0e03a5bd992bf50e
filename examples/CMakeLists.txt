# The programs in other languages, against an installed neardag:
#   cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(neardag_examples C CXX Fortran)
find_package(neardag 0.1 REQUIRED)
find_package(MPI COMPONENTS C)
find_package(OpenMP COMPONENTS C)
find_package(LAPACK)
find_library(SCALAPACK NAMES scalapack scalapack-openmpi)

add_executable(first c/first.c)
target_link_libraries(first neardag::static)

foreach(name particles words)
  add_executable(${name} cpp/${name}.cpp)
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_link_libraries(${name} neardag::neardag)
endforeach()

foreach(name kernel_fit blocks)
  add_executable(${name} fortran/${name}.f90)
  target_link_libraries(${name} neardag::fortran)
endforeach()

if(MPI_FOUND)
  add_executable(with_mpi c/with_mpi.c)
  target_link_libraries(with_mpi neardag::neardag MPI::MPI_C)
  foreach(name 1_one_loop 2_one_scope 3_shared)
    add_executable(heat_${name} c/heat/${name}.c)
    target_link_libraries(heat_${name} neardag::neardag MPI::MPI_C)
  endforeach()
endif()

if(MPI_FOUND AND OpenMP_FOUND)
  add_executable(heat_0_original c/heat/0_original.c)
  target_link_libraries(heat_0_original OpenMP::OpenMP_C MPI::MPI_C)
endif()

if(MPI_FOUND AND LAPACK_FOUND AND SCALAPACK)
  add_executable(block_cyclic c/block_cyclic.c)
  target_link_libraries(block_cyclic neardag::neardag MPI::MPI_C ${SCALAPACK} LAPACK::LAPACK m)
endif()
