tombola_add_suite(support SOURCES test_support.c TARGETS baseline gpu)
