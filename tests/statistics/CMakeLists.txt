tombola_add_suite(distributions SOURCES test_distributions.c LIBRARIES Tombola::ops TARGETS baseline)

add_executable(write_stream write_stream.c)
target_link_libraries(write_stream PRIVATE Tombola::ops)
