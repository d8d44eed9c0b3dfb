# Random lists of stages against a plain model. A sampler takes seconds to compile for each target, so this is a small
# set, and scripts/stage-lists runs any number.

find_program(TOMBOLA_LUA lua5.4 REQUIRED)
file(GLOB generator CONFIGURE_DEPENDS *.lua)

add_library(stages_model STATIC check.c model.c)
target_include_directories(stages_model PUBLIC .)
target_link_libraries(stages_model PUBLIC tombola_test_support)

# The arguments that follow go to tombola_add_suite.
function(add_stage_lists name first_seed count)
  set(stem "${CMAKE_CURRENT_BINARY_DIR}/${name}_lists")
  add_custom_command(OUTPUT "${stem}.lua" "${stem}.c" DEPENDS ${generator} VERBATIM
                     COMMAND "${TOMBOLA_LUA}" "${CMAKE_CURRENT_SOURCE_DIR}/generate.lua" "${stem}" ${first_seed} ${count})
  tombola_add_suite(${name} SOURCES "${stem}.c" OPS "${stem}.lua" LIBRARIES stages_model ${ARGN})
endfunction()

add_stage_lists(stages 14 6 TARGETS v3 checked-gpu)
add_stage_lists(stages_everywhere 5 1 TARGETS baseline v4 gpu checked)
