function(add_example_test name)
  add_test(NAME examples.${name} COMMAND ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(examples.${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
set(run "${CMAKE_CURRENT_SOURCE_DIR}/run")

add_example_test(demo "${run}" demo "$<TARGET_FILE:demo>")
add_example_test(server "${run}" server "$<TARGET_FILE:server>")
tombola_add_suite(examples_decoder SOURCES test_decoder.c LIBRARIES decoder recording TARGETS baseline gpu
                  DATA "${PROJECT_SOURCE_DIR}/examples/demo/gpt2.logits")

if(TARGET mpi_shards)
  add_example_test(mpi "${run}" mpi "$<TARGET_FILE:mpi_shards>" "${MPIEXEC_EXECUTABLE}")
else()
  tombola_add_skipped_test(examples.mpi "MPI was not found")
endif()

file(GLOB simulations CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/examples/simulation/*.lua")
tombola_add_suite(examples_simulation CHECKED SOURCES test_simulation.c OPS ${simulations} TARGETS v3 gpu)

file(GLOB samplers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/examples/samplers/*.lua")
tombola_add_suite(examples_samplers CHECKED SOURCES test_samplers.c LIBRARIES sampling_model OPS ${samplers}
                  "${CMAKE_CURRENT_SOURCE_DIR}/changing_k.lua"
                  TARGETS v3 gpu)
