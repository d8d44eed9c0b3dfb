add_test(NAME layers.compiler WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/compiler"
         COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/no-circles" "$<TARGET_OBJECTS:tombolac>" COMMAND_EXPAND_LISTS)
