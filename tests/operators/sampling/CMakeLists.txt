add_library(sampling_model STATIC model_sample.c model_weights.c)
target_include_directories(sampling_model PUBLIC .)
target_link_libraries(sampling_model PUBLIC row_cases PRIVATE random_model)

tombola_add_suite(sample CHECKED LIBRARIES Tombola::ops sampling_model
                  SOURCES batch.c check.c test_bad_data.c test_edits.c test_guesses.c test_ordinary_input.c
                  test_promises.c test_sample.c test_workspace.c)
tombola_add_suite(draws CHECKED LIBRARIES Tombola::ops sampling_model
                  SOURCES test_distributions.c test_multinomial.c test_random_sample.c test_speculative.c)
tombola_add_suite(speculation CHECKED LIBRARIES Tombola::ops sampling_model
                  SOURCES batch.c forest.c test_sample_speculative.c)
tombola_add_suite(late_edits LIBRARIES Tombola::ops sampling_model OPS late_edits.lua TARGETS v3 gpu checked-gpu
                  SOURCES batch.c test_late_edits.c)
tombola_add_suite(functions LIBRARIES row_cases OPS functions.lua TARGETS checked checked-gpu SOURCES test_functions.c)

add_dependencies(test_sample write_ptx)
add_test(NAME sample.code_shape COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/code-shape" "$<TARGET_FILE:write_ptx>"
         "$<TARGET_FILE:tombola_ops>")
