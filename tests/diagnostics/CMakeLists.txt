# What tombolac and checked runs say about wrong definitions, word for word. After a change of wording:
#   lua5.4 tests/diagnostics/run.lua "$PWD/build/bin" tests/diagnostics/NAME.txt update

find_program(TOMBOLA_LUA lua5.4 REQUIRED)
add_executable(call_checked call_checked.c)
target_link_libraries(call_checked PRIVATE Tombola::runtime ${CMAKE_DL_LIBS})
target_link_libraries(call_checked PRIVATE -Wl,--no-as-needed Tombola::check)

foreach(name arguments checked files kernels limits random samplers selection)
  add_test(NAME diagnostics.${name} COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/run.lua"
           "$<TARGET_FILE_DIR:tombolac>" "${CMAKE_CURRENT_SOURCE_DIR}/${name}.txt")
endforeach()

add_test(NAME diagnostics.outputs COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/outputs.lua"
         "$<TARGET_FILE:tombolac>" "${PROJECT_SOURCE_DIR}/runtime/include")
add_test(NAME diagnostics.plan
         COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/plan.lua" "$<TARGET_FILE:tombolac>")
add_test(NAME diagnostics.globals
         COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/globals.lua" "${PROJECT_SOURCE_DIR}")
