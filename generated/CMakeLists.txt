# Builds the stock operators into libtombola_ops, one object for each definition file. The build uses a fresh
# <tombola/ops.h>. The committed copy is the reviewed API: `refresh_generated` rewrites it, and a test compares.

set(TOMBOLA_DEFINITIONS "" CACHE STRING "Build only these stock definition files, such as \"sample;jax_fills\"")
set(TOMBOLA_TARGETS "" CACHE STRING "Build the stock operators for these targets, such as \"v3;sm_90\" or all")

set(root "${PROJECT_SOURCE_DIR}/ops-definitions")
file(GLOB native CONFIGURE_DEPENDS "${root}/*.lua")
file(GLOB compatible CONFIGURE_DEPENDS "${root}/compat/*.lua")
file(GLOB_RECURSE modules CONFIGURE_DEPENDS "${root}/*.lua" "${PROJECT_SOURCE_DIR}/dsl/*.lua")
set(all_definitions ${native} ${compatible})
set(definitions ${all_definitions})
if(TOMBOLA_DEFINITIONS)
  foreach(name IN LISTS TOMBOLA_DEFINITIONS)
    if(NOT EXISTS "${root}/${name}.lua" AND NOT EXISTS "${root}/compat/${name}.lua")
      message(FATAL_ERROR "TOMBOLA_DEFINITIONS: there is no ${name}.lua in ${root} or its compat/")
    endif()
  endforeach()
  list(JOIN TOMBOLA_DEFINITIONS "|" names)
  list(FILTER definitions INCLUDE REGEX "/(${names})\\.lua$")
endif()
set(options --prefix tombola_ -I "${root}")

function(emit_command variable kind output)
  set(${variable} "${CMAKE_COMMAND}" "-DOUTPUT=${output}" -P "${PROJECT_SOURCE_DIR}/cmake/WriteOutput.cmake" --
      "$<TARGET_FILE:tombolac>" ${ARGN} ${options} --name ops --emit ${kind} PARENT_SCOPE)
endfunction()

set(header "${CMAKE_CURRENT_BINARY_DIR}/include/tombola/ops.h")
emit_command(write_header header "${header}" ${definitions})
add_custom_command(OUTPUT "${header}" COMMAND ${write_header} DEPENDS tombolac ${modules}
                   COMMENT "Writing tombola/ops.h" VERBATIM)
add_custom_target(tombola_ops_header DEPENDS "${header}")

set(objects "")
if(TOMBOLA_TARGETS)
  list(JOIN TOMBOLA_TARGETS "," targets)
  set(narrowing --targets "${targets}")
endif()
foreach(definition IN LISTS definitions)
  _tombola_compile(objects "${definition}" "${CMAKE_CURRENT_BINARY_DIR}/objects" ${options} ${narrowing})
endforeach()
# Both libraries wait for this target, so that Make does not run each command twice at once.
add_custom_target(tombola_ops_objects DEPENDS ${objects})

add_library(tombola_ops SHARED ${objects})
add_library(tombola_ops_static STATIC ${objects})
foreach(suffix "" _static)
  add_library(Tombola::ops${suffix} ALIAS tombola_ops${suffix})
  add_dependencies(tombola_ops${suffix} tombola_ops_objects tombola_ops_header)
  set_target_properties(tombola_ops${suffix} PROPERTIES
    LINKER_LANGUAGE C OUTPUT_NAME tombola_ops EXPORT_NAME ops${suffix})
  target_include_directories(tombola_ops${suffix} INTERFACE
    "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>")
  target_link_libraries(tombola_ops${suffix} PUBLIC tombola${suffix} m)
endforeach()
set_target_properties(tombola_ops PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(tombola_ops PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")

emit_command(refresh_header header "${CMAKE_CURRENT_SOURCE_DIR}/include/tombola/ops.h" ${all_definitions})
emit_command(refresh_reference reference "${PROJECT_SOURCE_DIR}/docs/operators.md" ${all_definitions})
add_custom_target(refresh_generated COMMAND ${refresh_header} COMMAND ${refresh_reference} DEPENDS tombolac
                  VERBATIM)

if(TOMBOLA_BUILD_TESTS)
  foreach(kind header reference)
    list(INSERT refresh_${kind} 1 -DCOMPARE=ON)
    add_test(NAME generated.${kind} COMMAND ${refresh_${kind}})
  endforeach()
  tombola_add_ops(tombola_ops_checked SHARED SOURCES ${definitions} PREFIX tombola_ TARGETS checked
                  INCLUDE_DIRS "${root}")
  add_dependencies(tombola_ops_checked tombola_ops_header)
  set_target_properties(tombola_ops_checked PROPERTIES
    EXCLUDE_FROM_ALL ON INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}/include")
endif()
