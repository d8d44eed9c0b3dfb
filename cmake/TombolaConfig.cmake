# find_package(Tombola) gives Tombola::runtime and Tombola::ops, each also with the suffix _static.
# Where the component `compiler` is installed, it gives Tombola::tombolac and tombola_add_ops too, and
# the component `llama` gives Tombola::llama.

find_path(TOMBOLA_DLPACK_INCLUDE_DIR dlpack/dlpack.h DOC "The folder that holds dlpack/dlpack.h")
if(NOT TOMBOLA_DLPACK_INCLUDE_DIR)
  set(Tombola_FOUND FALSE)
  set(Tombola_NOT_FOUND_MESSAGE "Tombola needs dlpack/dlpack.h. Install libdlpack-dev, or set TOMBOLA_DLPACK_INCLUDE_DIR.")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/TombolaTargets.cmake")
set_property(TARGET Tombola::runtime Tombola::runtime_static APPEND PROPERTY
             INTERFACE_INCLUDE_DIRECTORIES "${TOMBOLA_DLPACK_INCLUDE_DIR}")
set(Tombola_libraries_FOUND TRUE)

# An installation for another machine may hold a tombolac that cannot run on this one.
if(CMAKE_CROSSCOMPILING)
  find_program(TOMBOLA_COMPILER tombolac NO_CMAKE_PATH NO_CMAKE_FIND_ROOT_PATH DOC "A tombolac that runs here")
endif()
set(Tombola_compiler_FOUND FALSE)
if(TOMBOLA_COMPILER)
  set(Tombola_compiler_FOUND TRUE)
  if(NOT TARGET Tombola::tombolac)
    add_executable(Tombola::tombolac IMPORTED)
    set_target_properties(Tombola::tombolac PROPERTIES IMPORTED_LOCATION "${TOMBOLA_COMPILER}")
  endif()
elseif(NOT CMAKE_CROSSCOMPILING)
  include("${CMAKE_CURRENT_LIST_DIR}/TombolaCompilerTargets.cmake" OPTIONAL RESULT_VARIABLE Tombola_compiler_FOUND)
endif()
include("${CMAKE_CURRENT_LIST_DIR}/TombolaLlamaTargets.cmake" OPTIONAL RESULT_VARIABLE Tombola_llama_FOUND)
include("${CMAKE_CURRENT_LIST_DIR}/TombolaAddOps.cmake")

foreach(_tombola_component IN LISTS Tombola_FIND_COMPONENTS)
  if(Tombola_FIND_REQUIRED_${_tombola_component} AND NOT Tombola_${_tombola_component}_FOUND)
    set(Tombola_FOUND FALSE)
    set(Tombola_NOT_FOUND_MESSAGE "This Tombola was installed without the component ${_tombola_component}.")
  endif()
endforeach()
