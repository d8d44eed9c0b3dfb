# A quick round of each fuzzer. scripts/fuzz runs long ones.

find_program(TOMBOLA_LUA lua5.4 REQUIRED)
foreach(round "rewriter;400" "text;30" "calls;30")
  list(POP_FRONT round name)
  add_test(NAME fuzz.${name} COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/run.lua" ${name}
           "$<TARGET_FILE:tombolac>" 1 ${round})
endforeach()
