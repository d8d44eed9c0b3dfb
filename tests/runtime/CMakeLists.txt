tombola_add_suite(support SOURCES test_support.c TARGETS baseline gpu)
tombola_add_suite(no_driver SOURCES test_no_driver.c TARGETS baseline)

set(runtime "${PROJECT_SOURCE_DIR}/runtime")
find_path(TOMBOLA_CUDA_INCLUDE_DIR cudaTypedefs.h PATHS /usr/local/cuda/include)
if(TOMBOLA_CUDA_INCLUDE_DIR)
  add_library(own_driver_facts OBJECT test_driver_header.c)
  target_include_directories(own_driver_facts PUBLIC "${runtime}")
  target_link_libraries(own_driver_facts PRIVATE tombola_test_support)
  tombola_add_suite(driver_header SOURCES test_driver_header.c LIBRARIES own_driver_facts TARGETS baseline)
  target_include_directories(test_driver_header SYSTEM PRIVATE "${TOMBOLA_CUDA_INCLUDE_DIR}")
  target_compile_definitions(test_driver_header PRIVATE WITH_TOOLKIT)
else()
  tombola_add_skipped_test(driver_header.baseline "there is no cuda.h")
endif()

tombola_add_ops(probes SHARED SOURCES probes.lua PTX_ONLY)
set(sources test_arguments.c test_calls.c test_generators.c test_threads.c)
tombola_add_suite(runtime SOURCES ${sources} LIBRARIES probes)
tombola_add_suite(streams SOURCES test_gpu.c LIBRARIES probes TARGETS gpu)

# A program that holds one of these copies of the runtime uses it in place of the shared library.
get_target_property(runtime_sources tombola_objects SOURCES)
list(TRANSFORM runtime_sources PREPEND "${runtime}/")
function(add_sanitized_runtime name sanitizers)
  add_library(${name} OBJECT ${runtime_sources})
  target_compile_options(${name} PUBLIC -O1 -g -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${name} PUBLIC -fsanitize=${sanitizers})
  target_link_libraries(${name} PUBLIC Tombola::runtime)
endfunction()
add_sanitized_runtime(runtime_asan address,undefined)
add_sanitized_runtime(runtime_tsan thread)

tombola_add_suite(runtime_asan SOURCES ${sources} LIBRARIES probes runtime_asan TARGETS baseline)
set_property(TEST runtime_asan.baseline APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
tombola_add_suite(runtime_tsan SOURCES test_threads.c LIBRARIES probes runtime_tsan TARGETS baseline)

# Kept out of build/lib, where other programs would take it for the driver.
add_library(stand_in_driver SHARED stand_in.c)
target_include_directories(stand_in_driver PRIVATE "${runtime}")
set_target_properties(stand_in_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/stand-in")
tombola_add_suite(failures SOURCES test_failures.c LIBRARIES probes runtime_asan stand_in_driver TARGETS baseline)
target_link_options(test_failures PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=posix_memalign)

foreach(target runtime_asan runtime_tsan test_runtime_asan test_runtime_tsan)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

set(compile "${CMAKE_C_COMPILER}" -fsyntax-only -I "${runtime}/include" -I "${TOMBOLA_DLPACK_INCLUDE_DIR}"
            "${CMAKE_CURRENT_SOURCE_DIR}/bare_number.c")
add_test(NAME bare_number.proper COMMAND ${compile} -Wall -Wpedantic -Werror)
foreach(value 0 false 50 0.9 "tombola_int(0.8)" "tombola_uint(1e3)")
  string(MAKE_C_IDENTIFIER "${value}" name)
  add_test(NAME bare_number.${name} COMMAND ${compile} "-DVALUE=${value}")
  set_tests_properties(bare_number.${name} PROPERTIES WILL_FAIL ON)
endforeach()
