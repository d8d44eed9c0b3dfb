add_subdirectory(random)
add_subdirectory(cases)
add_subdirectory(selection)
add_subdirectory(sampling)
