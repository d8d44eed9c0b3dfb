tombola_add_suite(recorded CHECKED SOURCES test_recorded.c LIBRARIES Tombola::ops)
