find_package(ZLIB REQUIRED)
add_library(random_model STATIC model.c)
target_link_libraries(random_model PUBLIC tombola_test_support PRIVATE ZLIB::ZLIB)

tombola_add_suite(fills CHECKED LIBRARIES Tombola::ops random_model
                  SOURCES test_ciphers.c test_counts.c test_fills.c test_large.c test_parameters.c test_refusals.c
                          test_rounding.c test_sobol.c test_streams.c)
tombola_add_suite(compatible CHECKED LIBRARIES Tombola::ops random_model
                  SOURCES test_jax.c test_torch.c test_torch_layouts.c test_tvm.c torch_model.c
                  DATA vectors/jax.tsv vectors/jax_edges.tsv vectors/jax_0_12_1.tsv vectors/torch.tsv)
tombola_add_suite(random_library CHECKED LIBRARIES random_model
                  SOURCES test_elements.c test_library.c test_math.c OPS draws.lua element_loops.lua elementary.lua)

add_dependencies(test_fills write_ptx)
add_test(NAME fills.code_shape COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/code-shape" "$<TARGET_FILE:write_ptx>"
         "$<TARGET_FILE:tombola_ops>")
