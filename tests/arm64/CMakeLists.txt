# scripts/test-arm64 runs the other suites for AArch64. Their target `baseline` is then NEON.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_test(NAME arm64.code_shape
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/code-shape" "${CMAKE_OBJDUMP}" "$<TARGET_FILE:tombola_ops>")
endif()
