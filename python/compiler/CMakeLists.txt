# What the compiler's wheel holds: tombolac and the language, LLVM's linker, and the licences
# of the libraries that auditwheel will add.

cmake_minimum_required(VERSION 3.22)
project(TombolaCompilerWheel NONE)

set(TOMBOLA_COMPILER "" CACHE FILEPATH "tombolac, in a build folder")
set(TOMBOLA_LINKER "" CACHE FILEPATH "ld.lld, of the same LLVM")
set(TOMBOLA_LICENSES "" CACHE PATH "A folder of licences")

install(PROGRAMS "${TOMBOLA_COMPILER}" DESTINATION bin)
file(REAL_PATH "${TOMBOLA_LINKER}" linker)
install(PROGRAMS "${linker}" DESTINATION bin RENAME ld.lld)
install(DIRECTORY ../../dsl ../../ops-definitions DESTINATION share/tombola)
install(DIRECTORY "${TOMBOLA_LICENSES}/" DESTINATION licenses)
