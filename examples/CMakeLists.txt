# The programs in other languages, against an installed neardag:
#   cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(neardag_examples C CXX Fortran)
find_package(neardag 0.1 REQUIRED)
find_package(MPI COMPONENTS C)

add_executable(first c/first.c)
target_link_libraries(first neardag::static)

add_executable(particles cpp/particles.cpp)
target_compile_features(particles PRIVATE cxx_std_17)
target_link_libraries(particles neardag::neardag)

add_executable(kernel_fit fortran/kernel_fit.f90)
target_link_libraries(kernel_fit neardag::fortran)

if(MPI_FOUND)
  add_executable(with_mpi c/with_mpi.c)
  target_link_libraries(with_mpi neardag::neardag MPI::MPI_C)
endif()
