# tombola_add_ops(<target> SOURCES <file.lua>...
#                 [PREFIX <text>] [TARGETS <target>...] [TYPES <type>...] [INCLUDE_DIRS <folder>...]
#                 [CHECKED] [SHARED] [STATIC_RUNTIME] [PTX_ONLY])
#
# Compiles definitions into one library. Whatever links it can include NAME.h for each NAME.lua.
# docs/building.md describes the options.

include_guard(GLOBAL)
# The functions keep these policies, whatever version the calling project asks for.
cmake_policy(VERSION 3.22)

set(TOMBOLA_PTXAS "" CACHE STRING "The path of ptxas, or none for PTX alone; by default tombolac looks for it")

# Adds the command that compiles one definition into `folder`, and appends its object to `objects_variable`.
function(_tombola_compile objects_variable source folder)
  cmake_path(ABSOLUTE_PATH source NORMALIZE)
  cmake_path(GET source STEM LAST_ONLY name)
  if("${folder}/${name}.o" IN_LIST ${objects_variable})
    message(FATAL_ERROR "Two definition files of one library are called ${name}.lua. Rename ${source}.")
  endif()
  string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" cpu)
  string(REPLACE arm64 aarch64 cpu "${cpu}")
  string(REPLACE amd64 x86_64 cpu "${cpu}")
  set(machine "")
  if(cpu)
    list(APPEND machine --cpu "${cpu}")
  endif()
  if(TOMBOLA_PTXAS)
    list(APPEND machine --ptxas "${TOMBOLA_PTXAS}")
  endif()
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND Tombola::tombolac "${source}" -o "${folder}" ${machine} ${ARGN}
    DEPENDS "${source}" Tombola::tombolac
    DEPFILE "${folder}/${name}.d"
    COMMENT "Compiling ${name}.lua"
    VERBATIM)
  set(${objects_variable} ${${objects_variable}} "${folder}/${name}.o" PARENT_SCOPE)
endfunction()

function(tombola_add_ops target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CHECKED;SHARED;STATIC_RUNTIME;PTX_ONLY" "PREFIX"
                        "SOURCES;TARGETS;TYPES;INCLUDE_DIRS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "Expected tombola_add_ops(${target} SOURCES file.lua ...), got: ${ARGN}")
  endif()
  if(NOT TARGET Tombola::tombolac)
    message(FATAL_ERROR "tombola_add_ops needs tombolac, and this Tombola has none that runs here. "
                        "Set TOMBOLA_COMPILER to its path.")
  endif()

  if(arg_CHECKED)
    if(NOT arg_TARGETS)
      set(arg_TARGETS default)
    endif()
    list(APPEND arg_TARGETS checked)
    list(REMOVE_DUPLICATES arg_TARGETS)
  endif()
  set(options "")
  if(arg_PREFIX)
    list(APPEND options --prefix "${arg_PREFIX}")
  endif()
  if(arg_TARGETS)
    list(JOIN arg_TARGETS "," joined)
    list(APPEND options --targets "${joined}")
  endif()
  if(arg_PTX_ONLY)
    list(APPEND options --ptxas none)
  endif()
  if(arg_TYPES)
    list(JOIN arg_TYPES "," joined)
    list(APPEND options --types "${joined}")
  endif()
  foreach(folder IN LISTS arg_INCLUDE_DIRS)
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    list(APPEND options -I "${folder}")
  endforeach()

  set(output "${CMAKE_CURRENT_BINARY_DIR}/${target}.tombola")
  set(objects "")
  foreach(source IN LISTS arg_SOURCES)
    _tombola_compile(objects "${source}" "${output}" ${options})
  endforeach()

  if(arg_SHARED)
    add_library(${target} SHARED ${objects})
  else()
    add_library(${target} STATIC ${objects})
  endif()
  set(suffix "")
  if(arg_STATIC_RUNTIME)
    set(suffix _static)
  endif()
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${output}>")
  if("checked" IN_LIST arg_TARGETS)
    target_link_libraries(${target} PUBLIC Tombola::check)
  endif()
  target_link_libraries(${target} PUBLIC Tombola::runtime${suffix} m)
endfunction()
