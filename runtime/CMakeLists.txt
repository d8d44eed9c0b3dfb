# libtombola, shared and static, from one set of objects.

find_path(TOMBOLA_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED DOC "The folder that holds dlpack/dlpack.h")
set(headers "${CMAKE_CURRENT_SOURCE_DIR}/include" "${TOMBOLA_DLPACK_INCLUDE_DIR}")

add_library(tombola_objects OBJECT
  call.c context.c cpu.c cuda.c cuda_driver.c cuda_launch.c default_generator.c error.c generator.c memory.c overlap.c
  processor.c scalars.c shapes.c tensors.c threads.c unpack_ptx.c workspace.c)
set_target_properties(tombola_objects PROPERTIES C_VISIBILITY_PRESET hidden)
# The last two keep the shared library within the 64 KiB that tests/packaging allows.
target_compile_options(tombola_objects PRIVATE $<$<CONFIG:Release>:-O2> -fno-semantic-interposition -fno-plt
                       -falign-functions=4)
# So does this, for code whose speed does not show in a call.
set_source_files_properties(context.c cuda_driver.c default_generator.c error.c generator.c memory.c unpack_ptx.c
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
target_include_directories(tombola_objects PRIVATE ${headers})

add_library(tombola SHARED $<TARGET_OBJECTS:tombola_objects>)
add_library(tombola_static STATIC $<TARGET_OBJECTS:tombola_objects>)
foreach(suffix "" _static)
  add_library(Tombola::runtime${suffix} ALIAS tombola${suffix})
  set_target_properties(tombola${suffix} PROPERTIES OUTPUT_NAME tombola EXPORT_NAME runtime${suffix})
  target_include_directories(tombola${suffix} PUBLIC "$<BUILD_INTERFACE:${headers}>")
  target_link_libraries(tombola${suffix} PRIVATE pthread ${CMAKE_DL_LIBS} m)
endforeach()
set_target_properties(tombola PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# It stays loaded, since CUDA calls into it whenever a captured graph is destroyed.
target_link_options(tombola PRIVATE LINKER:-z,nodelete
                    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
