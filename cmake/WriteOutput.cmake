# cmake -DOUTPUT=file [-DCOMPARE=ON] -P WriteOutput.cmake -- command...
# Writes what the command prints to the file, which is left alone if the command fails or nothing changed.
# With COMPARE it fails instead of writing.

math(EXPR last "${CMAKE_ARGC} - 1")
set(command "")
foreach(index RANGE ${last})
  if(in_command)
    list(APPEND command "${CMAKE_ARGV${index}}")
  elseif(CMAKE_ARGV${index} STREQUAL "--")
    set(in_command ON)
  endif()
endforeach()
execute_process(COMMAND ${command} OUTPUT_VARIABLE fresh COMMAND_ERROR_IS_FATAL ANY)

set(old "")
if(EXISTS "${OUTPUT}")
  file(READ "${OUTPUT}" old)
endif()
if(NOT "${old}" STREQUAL "${fresh}")
  if(COMPARE)
    message(FATAL_ERROR "${OUTPUT} is out of date. Run: cmake --build build --target refresh_generated")
  endif()
  file(WRITE "${OUTPUT}" "${fresh}")
endif()
