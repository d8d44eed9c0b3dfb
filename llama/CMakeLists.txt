# libtombola_llama, if llama.cpp is installed. It holds its one operator, and needs no libtombola_ops.

include("${PROJECT_SOURCE_DIR}/cmake/Llama.cmake")
if(NOT TARGET llama_cpp)
  return()
endif()

set(levels baseline v3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(levels arm64)
endif()
tombola_add_ops(llama_chain SOURCES chain.lua TARGETS ${levels})
add_library(tombola_llama SHARED draw.c sampler.c)
add_library(Tombola::llama ALIAS tombola_llama)
target_include_directories(tombola_llama PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(tombola_llama PRIVATE llama_chain PUBLIC "$<BUILD_INTERFACE:llama_cpp>")
target_link_options(tombola_llama PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tombola_llama PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} EXPORT_NAME llama INSTALL_RPATH "$ORIGIN")
