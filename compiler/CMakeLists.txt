# tombolac. It finds the language at ../share/tombola/dsl, in the build tree as in an installation.

set(TOMBOLA_LLVM_VERSION "" CACHE STRING "The major version of LLVM to build with; by default the oldest from 19 on")
if(TOMBOLA_LLVM_VERSION)
  set(candidates llvm-config-${TOMBOLA_LLVM_VERSION})
else()
  set(candidates llvm-config-19 llvm-config-20 llvm-config-21 llvm-config-22 llvm-config)
endif()
find_program(llvm_config NAMES ${candidates} NO_CACHE)
if(NOT llvm_config)
  message(FATAL_ERROR "tombolac needs LLVM 19 or newer (Debian: llvm-19-dev). Looked for: ${candidates}")
endif()
foreach(question version includedir libfiles)
  execute_process(COMMAND "${llvm_config}" --link-shared --${question} OUTPUT_VARIABLE llvm_${question}
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()
if(llvm_version VERSION_LESS 19)
  message(FATAL_ERROR "tombolac needs LLVM 19 or newer (Debian: llvm-19-dev), and ${llvm_config} is ${llvm_version}.")
endif()
find_package(Lua 5.4 EXACT REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)

file(GLOB sources CONFIGURE_DEPENDS *.c driver/*.c frontend/*.c ir/*.c analysis/*.c emit/*.c target/*.c target/*/*.c)
add_executable(tombolac ${sources})
target_compile_definitions(tombolac PRIVATE _GNU_SOURCE TOMBOLAC_VERSION="${PROJECT_VERSION}")
target_include_directories(tombolac PRIVATE . ../runtime
                           $<TARGET_PROPERTY:Tombola::runtime,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(tombolac SYSTEM PRIVATE "${llvm_includedir}" ${LUA_INCLUDE_DIR})
target_link_libraries(tombolac PRIVATE "${llvm_libfiles}" ${LUA_LIBRARIES} OpenMP::OpenMP_C m)

file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/tombola")
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/dsl" "${PROJECT_BINARY_DIR}/share/tombola/dsl" SYMBOLIC)
