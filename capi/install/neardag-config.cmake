# Defines neardag::neardag and neardag::static; and neardag::fortran, if that language is enabled.
get_filename_component(_neardag_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET neardag::neardag)
  add_library(neardag::neardag SHARED IMPORTED)
  set_target_properties(neardag::neardag PROPERTIES
    IMPORTED_LOCATION "${_neardag_prefix}/lib/libneardag.so.0"
    IMPORTED_SONAME libneardag.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_neardag_prefix}/include")

  add_library(neardag::static STATIC IMPORTED)
  set_target_properties(neardag::static PROPERTIES
    IMPORTED_LOCATION "${_neardag_prefix}/lib/libneardag.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_neardag_prefix}/include"
    INTERFACE_LINK_LIBRARIES "hwloc;m;dl;pthread")
endif()

# A compiled module suits only one compiler, so the project builds its own.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET neardag::fortran)
  add_library(neardag_fortran STATIC EXCLUDE_FROM_ALL "${_neardag_prefix}/include/neardag.f90")
  set_target_properties(neardag_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/neardag"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(neardag_fortran PUBLIC "${CMAKE_CURRENT_BINARY_DIR}/neardag")
  target_link_libraries(neardag_fortran PUBLIC neardag::neardag)
  add_library(neardag::fortran ALIAS neardag_fortran)
endif()
unset(_neardag_prefix)
