# What bench/run.py loads, beside the Python package. A peer that is not installed is left out.

add_executable(bench_call_cost native/call_cost.c)
target_link_libraries(bench_call_cost PRIVATE Tombola::runtime ${CMAKE_DL_LIBS})
set_target_properties(bench_call_cost PROPERTIES ENABLE_EXPORTS ON)

if(TOMBOLA_PYTHON)
  add_test(NAME bench.page COMMAND "${TOMBOLA_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/page.py" --check)
endif()

add_custom_target(bench)
add_dependencies(bench bench_call_cost)

find_path(TOMBOLA_RANDOM123_INCLUDE_DIR Random123/threefry.h)
if(TOMBOLA_RANDOM123_INCLUDE_DIR)
  add_library(bench_random123 MODULE native/random123.c)
  target_include_directories(bench_random123 SYSTEM PRIVATE "${TOMBOLA_RANDOM123_INCLUDE_DIR}")
  target_compile_options(bench_random123 PRIVATE -O3 -march=native)
  add_dependencies(bench bench_random123)
endif()

if(TARGET llama_cpp)
  add_library(bench_llama MODULE native/llama.c)
  target_link_libraries(bench_llama PRIVATE llama_cpp m)
  add_executable(bench_llama_chain EXCLUDE_FROM_ALL native/llama_chain.c)
  target_link_libraries(bench_llama_chain PRIVATE llama_default_chain m)
  add_dependencies(bench bench_llama bench_llama_chain)
endif()
