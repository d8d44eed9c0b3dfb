tombola_add_suite(distributions SOURCES fit.c test_distributions.c test_simulation.c LIBRARIES Tombola::ops
                  TARGETS baseline)

add_executable(write_stream write_stream.c)
target_link_libraries(write_stream PRIVATE Tombola::ops)
