# The Python package, complete in build/python. A wheel, which pyproject.toml drives, installs the same files.

if(SKBUILD)
  set(required REQUIRED)
endif()
find_package(Python3 3.9 ${required} COMPONENTS Interpreter Development.Module)
# For the tests.
set(TOMBOLA_PYTHON "${Python3_EXECUTABLE}" PARENT_SCOPE)
if(NOT Python3_FOUND)
  return()
endif()

set(package "${CMAKE_CURRENT_BINARY_DIR}/tombola")
Python3_add_library(tombola_python MODULE
  native/arrays.c native/autograd.c native/contexts.c native/descriptors.c native/errors.c native/generator.c
  native/module.c native/operator.c native/xla.c)
target_compile_options(tombola_python PRIVATE -fno-plt)
target_include_directories(tombola_python BEFORE PRIVATE third_party)
target_link_libraries(tombola_python PRIVATE Tombola::runtime ${CMAKE_DL_LIBS})
add_dependencies(tombola_python tombola_check tombola_ops)
tombola_add_ops(tombola_hosts SHARED SOURCES operators/sglang.lua operators/transformers.lua TARGETS ${TOMBOLA_TARGETS})
if(TOMBOLA_DEFINITIONS)
  set_target_properties(tombola_hosts PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  add_dependencies(tombola_python tombola_hosts)
endif()
# RPATH, unlike RUNPATH, also serves the libraries that these need.
target_link_options(tombola_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(tombola_python PROPERTIES
  OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY "${package}" C_VISIBILITY_PRESET hidden
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")

file(GLOB sources CONFIGURE_DEPENDS tombola/*.py tombola/*.pyi tombola/py.typed)
file(MAKE_DIRECTORY "${package}")
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK "${source}" "${package}/${name}" SYMBOLIC)
endforeach()
set(runtime_name libtombola.so.${PROJECT_VERSION_MAJOR})
set(check_name libtombola_check.so.${PROJECT_VERSION_MAJOR})
foreach(name ${runtime_name} ${check_name} libtombola_ops.so libtombola_hosts.so)
  file(CREATE_LINK "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${name}" "${package}/${name}" SYMBOLIC)
endforeach()

# The type stubs come from the operators' descriptors, so writing them runs the package.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET tombola_python POST_BUILD VERBATIM
    COMMAND Python3::Interpreter -B -m tombola.stubs "${package}/libtombola_ops.so" "${package}/_stock.pyi"
    WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  set_property(TARGET tombola_python APPEND PROPERTY LINK_DEPENDS "$<TARGET_FILE:tombola_ops>")
endif()

if(SKBUILD)
  install(FILES "${package}/_stock.pyi" DESTINATION tombola OPTIONAL)
  install(FILES third_party/LICENSE DESTINATION tombola RENAME LICENSE.third_party)
  install(FILES ../NOTICE DESTINATION tombola)
  # A wheel holds no links, so each library goes in under the name that it is opened by.
  install(TARGETS tombola_python DESTINATION tombola)
  install(PROGRAMS "$<TARGET_FILE:tombola>" DESTINATION tombola RENAME ${runtime_name})
  install(PROGRAMS "$<TARGET_FILE:tombola_check>" DESTINATION tombola RENAME ${check_name})
  install(PROGRAMS "$<TARGET_FILE:tombola_ops>" DESTINATION tombola RENAME libtombola_ops.so)
  install(PROGRAMS "$<TARGET_FILE:tombola_hosts>" DESTINATION tombola OPTIONAL)
endif()
