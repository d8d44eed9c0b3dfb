# libtombola_check: the interpreter, which libraries with checked operators link.

add_library(tombola_check SHARED arithmetic.c interpret.c memory.c report.c)
add_library(Tombola::check ALIAS tombola_check)
set_target_properties(tombola_check PROPERTIES
  C_VISIBILITY_PRESET hidden EXPORT_NAME check VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_options(tombola_check PRIVATE -fno-math-errno)
target_link_libraries(tombola_check PRIVATE Tombola::runtime m)
