# Each folder holds what users of one version could have made, and is never edited after that version's release.
#   host.c, operators.lua   a program and its definitions
#   layout.c                what a compiled host has built in from <tombola/tombola.h>
#   output.txt              what the program prints
#   signatures.txt          the layout, defaults and causes of the stock operators

add_executable(write_signatures write_signatures.c)
target_link_libraries(write_signatures PRIVATE Tombola::runtime ${CMAKE_DL_LIBS})
add_dependencies(write_signatures tombola_ops)

foreach(version 0.1 0.2)
  set(folder "${CMAKE_CURRENT_SOURCE_DIR}/${version}")
  tombola_add_ops(operators_${version} SOURCES "${folder}/operators.lua" TARGETS baseline v3 sm_75 PTX_ONLY)
  add_executable(host_${version} "${folder}/host.c" "${folder}/layout.c")
  target_link_libraries(host_${version} PRIVATE operators_${version} Tombola::ops)
  add_test(NAME compatibility.host_${version} WORKING_DIRECTORY "${folder}"
           COMMAND bash -c "set -o pipefail; \"$0\" | diff output.txt -" "$<TARGET_FILE:host_${version}>")
  add_test(NAME compatibility.signatures_${version} WORKING_DIRECTORY "${folder}"
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check-signatures" "$<TARGET_FILE:write_signatures>"
                   "$<TARGET_FILE:tombola_ops>")
endforeach()
