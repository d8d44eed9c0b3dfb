# The target llama_cpp, if llama.cpp is installed, in build/hosts, or under TOMBOLA_LLAMA_PREFIX.

set(TOMBOLA_LLAMA_PREFIX "${PROJECT_BINARY_DIR}/llama.cpp" CACHE PATH "Where llama.cpp is installed")
set(prefixes "${TOMBOLA_LLAMA_PREFIX}" "${PROJECT_BINARY_DIR}/hosts")
find_path(TOMBOLA_LLAMA_INCLUDE_DIR llama.h HINTS ${prefixes} PATH_SUFFIXES include)
find_library(TOMBOLA_LLAMA_LIBRARY llama HINTS ${prefixes} PATH_SUFFIXES lib)
if(TOMBOLA_LLAMA_INCLUDE_DIR AND TOMBOLA_LLAMA_LIBRARY AND NOT TARGET llama_cpp)
  add_library(llama_cpp SHARED IMPORTED GLOBAL)
  set_target_properties(llama_cpp PROPERTIES
    IMPORTED_LOCATION "${TOMBOLA_LLAMA_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${TOMBOLA_LLAMA_INCLUDE_DIR}")
endif()
