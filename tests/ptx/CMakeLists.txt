# Assembles the PTX inside the stock library, which needs the toolkit's ptxas but no GPU.
add_executable(write_ptx write_ptx.c)
target_link_libraries(write_ptx PRIVATE Tombola::ops)
foreach(architecture sm_75 sm_90)
  add_test(NAME ptx.${architecture}
           COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/assemble" "$<TARGET_FILE:write_ptx>" ${architecture})
  set_tests_properties(ptx.${architecture} PROPERTIES SKIP_RETURN_CODE 77 COST 100)
endforeach()

add_library(list_code OBJECT list_code.c)
target_link_libraries(list_code PRIVATE Tombola::runtime)
add_test(NAME ptx.machine_code COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/machine-code" "$<TARGET_FILE:tombolac>"
         "$<TARGET_OBJECTS:list_code>" "$<TARGET_FILE:tombola>")
set_tests_properties(ptx.machine_code PROPERTIES SKIP_RETURN_CODE 77)
