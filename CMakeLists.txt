cmake_minimum_required(VERSION 3.22)

file(STRINGS runtime/include/tombola/tombola.h version_line REGEX "define TOMBOLA_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(Tombola VERSION ${version} LANGUAGES C
        DESCRIPTION "Ahead-of-time compiler and runtime for sampling operators on CPUs and GPUs")

option(TOMBOLA_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TOMBOLA_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release, RelWithDebInfo or MinSizeRel" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
# The interpreter and the tests' models must round as generated code does, so nothing is fused.
add_compile_options(-Wall -Wextra -ffp-contract=off $<$<BOOL:${TOMBOLA_WERROR}>:-Werror>)

include(GNUInstallDirs)
include(cmake/TombolaAddOps.cmake)
if(TOMBOLA_BUILD_TESTS)
  enable_testing()
endif()

add_subdirectory(runtime)
add_subdirectory(compiler/check)
add_subdirectory(compiler)
add_executable(Tombola::tombolac ALIAS tombolac)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(generated)
  add_subdirectory(python)
  if(NOT SKBUILD)
    include(cmake/Install.cmake)
  endif()
else()
  # A project that fetches Tombola builds the stock operators only if it links them.
  add_subdirectory(generated EXCLUDE_FROM_ALL)
endif()

if(TOMBOLA_BUILD_TESTS)
  add_subdirectory(tests/support)
  file(GLOB lists CONFIGURE_DEPENDS tests/*/CMakeLists.txt examples/CMakeLists.txt bench/CMakeLists.txt)
  list(REMOVE_ITEM lists "${PROJECT_SOURCE_DIR}/tests/support/CMakeLists.txt")
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory("${folder}")
  endforeach()
endif()
