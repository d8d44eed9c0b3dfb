tombola_add_suite(recorded SOURCES test_recorded.c LIBRARIES Tombola::ops)
