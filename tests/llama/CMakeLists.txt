if(NOT TARGET Tombola::llama)
  tombola_add_skipped_test(llama.baseline "llama.cpp was not found")
  return()
endif()

add_library(llama_default_chain STATIC default_chain.c)
target_include_directories(llama_default_chain PUBLIC .)
target_link_libraries(llama_default_chain PUBLIC Tombola::llama recording)

cmake_path(GET TOMBOLA_LLAMA_LIBRARY PARENT_PATH folder)
find_library(TOMBOLA_GGML_LIBRARY ggml-base HINTS "${folder}" REQUIRED)
tombola_add_suite(llama SOURCES test_llama.c LIBRARIES llama_default_chain "${TOMBOLA_GGML_LIBRARY}" TARGETS baseline)
