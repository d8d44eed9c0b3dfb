add_library(row_cases STATIC cases.c rows.c workspace.c)
target_include_directories(row_cases PUBLIC .)
target_link_libraries(row_cases PUBLIC tombola_test_support)
