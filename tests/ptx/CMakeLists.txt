# Assembles the PTX inside the stock library, which needs the toolkit's ptxas but no GPU.
add_library(unpack_ptx OBJECT "${PROJECT_SOURCE_DIR}/runtime/unpack_ptx.c")
target_include_directories(unpack_ptx PUBLIC "${PROJECT_SOURCE_DIR}/runtime")
add_executable(write_ptx write_ptx.c)
target_link_libraries(write_ptx PRIVATE Tombola::ops unpack_ptx)
foreach(pair "sm_75;sm_75" "sm_90;sm_90" "sm_90;sm_100" "sm_90;sm_120")
  list(GET pair 1 gpu)
  add_test(NAME ptx.${gpu} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/assemble" "$<TARGET_FILE:write_ptx>" ${pair})
  set_tests_properties(ptx.${gpu} PROPERTIES SKIP_RETURN_CODE 77 COST 100)
endforeach()

# On a GPU, the recorded results hold when the driver refuses the machine code, and with the oldest code too.
foreach(pair "fallback;CUDA_FORCE_PTX_JIT=1" "oldest;TOMBOLA_GPU=sm_75")
  list(POP_FRONT pair name)
  add_test(NAME recorded.gpu_${name} COMMAND test_recorded)
  set_tests_properties(recorded.gpu_${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu
                       ENVIRONMENT "TOMBOLA_TEST_TARGETS=gpu;${pair}")
endforeach()

add_library(list_code OBJECT list_code.c)
target_link_libraries(list_code PRIVATE Tombola::runtime)
add_test(NAME ptx.machine_code COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/machine-code" "$<TARGET_FILE:tombolac>"
         "$<TARGET_OBJECTS:list_code>" "$<TARGET_FILE:tombola>")
set_tests_properties(ptx.machine_code PROPERTIES SKIP_RETURN_CODE 77)

set(compiler "${PROJECT_SOURCE_DIR}/compiler")
add_library(pack_ptx OBJECT "${compiler}/driver/pack_ptx.c" "${compiler}/support.c")
target_compile_definitions(pack_ptx PRIVATE _GNU_SOURCE)
target_include_directories(pack_ptx PRIVATE "${compiler}" "${PROJECT_SOURCE_DIR}/runtime")
set_target_properties(pack_ptx unpack_ptx PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
tombola_add_suite(packed_ptx SOURCES test_packed_ptx.c LIBRARIES pack_ptx unpack_ptx TARGETS baseline)
# The compiler has a support.h too, so its folder comes after the tests' own.
target_compile_options(test_packed_ptx PRIVATE "-idirafter${compiler}")
