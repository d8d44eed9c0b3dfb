tombola_add_suite(selection CHECKED LIBRARIES Tombola::ops row_cases SOURCES test_ranks.c test_top_k.c
                  test_top_k_window.c)
tombola_add_suite(sort CHECKED LIBRARIES row_cases SOURCES test_sort.c OPS sorts.lua)

add_test(NAME selection.code_shape COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/code-shape" "$<TARGET_FILE:tombola_ops>")
