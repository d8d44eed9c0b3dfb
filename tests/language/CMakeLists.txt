# Each file here states known answers with assert. The interpreter tests those, and each target must agree with it.

file(GLOB definitions CONFIGURE_DEPENDS *.lua)
add_differential_suite(language ${definitions})

tombola_add_suite(long_sum SOURCES long/test_long_sum.c OPS long/repeated.lua TARGETS v3 gpu)
