# tombola_add_suite(<name> SOURCES <file.c>... [OPS <file.lua>...] [LIBRARIES <library>...]
#                   [TARGETS <target>...] [CHECKED] [DATA <file>...])
#
# Builds the Check suite test_<name>, and adds the test <name>.<target> for each target.
#   OPS      definitions of the suite's own; include "FILE.h"
#   TARGETS  by default baseline v3 v4 gpu. CHECKED adds checked and checked-gpu
#   DATA     files that GPU runs read. Tests run in the repository's root, and open them from there
# With Tombola::ops among the libraries, the checked targets run in a second program, test_<name>_checked.

set(TOMBOLA_TEST_GPUS "sm_75,sm_90" CACHE STRING "The GPU targets of the suites' own definitions, with commas")

find_package(PkgConfig REQUIRED)
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET GLOBAL check)

add_library(tombola_test_support STATIC graphs.c main.c numbers.c tensor.c weights.c)
target_include_directories(tombola_test_support PUBLIC .)
target_link_libraries(tombola_test_support PUBLIC Tombola::runtime PkgConfig::CHECK ${CMAKE_DL_LIBS} m)

# Builds what scripts/pack-gpu-tests packs.
add_custom_target(gpu_suites)
file(WRITE "${PROJECT_BINARY_DIR}/gpu-suites.txt" "")

# An emulator has no GPU, so a cross build compiles the tests' own definitions for none.
function(tombola_narrow_test_targets variable)
  if(CMAKE_CROSSCOMPILING_EMULATOR)
    list(FILTER ${variable} EXCLUDE REGEX "^sm_")
    set(${variable} ${${variable}} PARENT_SCOPE)
  endif()
endfunction()

function(_tombola_add_suite_program name program sources libraries targets)
  set(test_suite_name "${name}")
  list(JOIN targets "," test_suite_targets)
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/suite.c.in" "${program}_suite.c")
  add_executable(${program} ${sources} "${CMAKE_CURRENT_BINARY_DIR}/${program}_suite.c")
  target_link_libraries(${program} PRIVATE ${libraries} tombola_test_support)
  foreach(target IN LISTS targets)
    add_test(NAME ${name}.${target} COMMAND ${program} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${name}.${target} PROPERTIES SKIP_RETURN_CODE 77 LABELS ${target}
                         ENVIRONMENT "TOMBOLA_TEST_TARGETS=${target}")
  endforeach()
endfunction()

function(tombola_add_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CHECKED" "" "SOURCES;OPS;LIBRARIES;TARGETS;DATA")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "Expected tombola_add_suite(${name} SOURCES file.c ...), got: ${ARGN}")
  endif()
  set(targets ${arg_TARGETS})
  if(NOT targets)
    set(targets baseline v3 v4 gpu)
  endif()
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    list(TRANSFORM targets REPLACE "^v[34]$" baseline)
    list(REMOVE_DUPLICATES targets)
  endif()
  if(arg_CHECKED)
    list(APPEND targets checked checked-gpu)
  endif()
  set(checked_targets ${targets})
  list(FILTER checked_targets INCLUDE REGEX "^checked")

  set(libraries ${arg_LIBRARIES})
  list(TRANSFORM libraries REPLACE "^Tombola::ops$" tombola_ops)
  if(arg_OPS)
    set(code ${targets})
    list(TRANSFORM code REPLACE "^gpu$" "${TOMBOLA_TEST_GPUS}")
    list(TRANSFORM code REPLACE "^checked-gpu$" checked)
    list(REMOVE_DUPLICATES code)
    tombola_narrow_test_targets(code)
    tombola_add_ops(test_${name}_ops SOURCES ${arg_OPS} TARGETS ${code} PTX_ONLY
                    INCLUDE_DIRS "${PROJECT_SOURCE_DIR}/ops-definitions")
    list(PREPEND libraries test_${name}_ops)
  endif()

  if(checked_targets AND tombola_ops IN_LIST libraries)
    list(REMOVE_ITEM targets ${checked_targets})
    list(TRANSFORM libraries REPLACE "^tombola_ops$" tombola_ops_checked OUTPUT_VARIABLE checked_libraries)
    _tombola_add_suite_program(${name} test_${name}_checked "${arg_SOURCES}" "${checked_libraries}"
                               "${checked_targets}")
    if(targets)
      target_compile_definitions(test_${name}_checked PRIVATE TEST_SECOND_PROGRAM)
    endif()
  endif()
  if(targets)
    _tombola_add_suite_program(${name} test_${name} "${arg_SOURCES}" "${libraries}" "${targets}")
  endif()

  if(gpu IN_LIST targets)
    add_dependencies(gpu_suites test_${name})
    set(line "${name}")
    foreach(file IN LISTS arg_DATA)
      cmake_path(ABSOLUTE_PATH file NORMALIZE)
      cmake_path(RELATIVE_PATH file BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
      string(APPEND line " ${file}")
    endforeach()
    file(APPEND "${PROJECT_BINARY_DIR}/gpu-suites.txt" "${line}\n")
  endif()
endfunction()

function(tombola_add_skipped_test name reason)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

# tombola_add_python_test(<name> <file.py> <module>...): runs pytest, and skips if one of the modules is missing.
# A test that needs more than NumPy runs in the Python of scripts/install-hosts, if that is there.
function(tombola_add_python_test name file)
  if(NOT TARGET tombola_python)
    tombola_add_skipped_test(${name} "Python 3.9 and its headers were not found")
    return()
  endif()
  set(python "${TOMBOLA_PYTHON}")
  if(NOT ARGN STREQUAL numpy AND EXISTS "${PROJECT_BINARY_DIR}/hosts/complete")
    set(python "${PROJECT_BINARY_DIR}/hosts/bin/python")
  endif()
  add_test(NAME ${name} COMMAND "${python}" "${PROJECT_SOURCE_DIR}/tests/python/run.py"
                                "${CMAKE_CURRENT_SOURCE_DIR}/${file}" ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                       "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONDONTWRITEBYTECODE=1;OMP_WAIT_POLICY=passive")
endfunction()
