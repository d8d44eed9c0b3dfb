# Random programs against the interpreter. This is the quick set; scripts/differential runs any number.

find_program(TOMBOLA_LUA lua5.4 REQUIRED DOC "Stock Lua 5.4, which generates test programs")

# A suite of the driver and every operator in the definitions. They are linked as objects, since nothing names them.
function(add_differential_suite name)
  set(objects "")
  set(code baseline v3 v4 sm_75 sm_90 checked)
  tombola_narrow_test_targets(code)
  list(JOIN code , code)
  foreach(definition IN LISTS ARGN)
    _tombola_compile(objects "${definition}" "${CMAKE_CURRENT_BINARY_DIR}/objects"
                     --targets ${code} --ptxas none)
  endforeach()
  tombola_add_suite(${name} SOURCES "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/driver.c" ${objects}
                    LIBRARIES Tombola::check ${CMAKE_DL_LIBS})
endfunction()

file(GLOB generator CONFIGURE_DEPENDS *.lua)
set(definitions "")
foreach(batch "program;1;20" "program;21;20" "plain;1;8")
  list(JOIN batch _ name)
  list(POP_FRONT batch kind)
  set(definition "${CMAKE_CURRENT_BINARY_DIR}/${name}.lua")
  add_custom_command(OUTPUT "${definition}" DEPENDS ${generator} VERBATIM
                     COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/generate.lua" ${kind} "${definition}" ${batch})
  list(APPEND definitions "${definition}")
endforeach()
add_differential_suite(differential ${definitions})
