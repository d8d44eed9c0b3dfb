# Programs that use the stock operators. One whose host is not installed is left out.

add_library(recording STATIC demo/recording.c)
target_include_directories(recording PUBLIC demo)
add_executable(demo demo/demo.c)
target_link_libraries(demo PRIVATE recording Tombola::ops)

add_library(decoder STATIC server/decoder.c)
target_include_directories(decoder PUBLIC server)
target_link_libraries(decoder PUBLIC Tombola::ops)
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(decoder PRIVATE WITH_CUDA)
  target_link_libraries(decoder PRIVATE CUDA::cudart_static)
endif()
add_executable(server server/server.c)
target_link_libraries(server PRIVATE decoder)

if(TARGET Tombola::llama)
  add_executable(llama_generate llama/generate.c)
  target_link_libraries(llama_generate PRIVATE Tombola::llama)
endif()

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND)
  add_executable(mpi_shards mpi/shards.c)
  target_link_libraries(mpi_shards PRIVATE Tombola::ops MPI::MPI_C)
endif()
