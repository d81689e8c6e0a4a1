find_library(ISL_LIBRARY NAMES libisl.a isl REQUIRED)
find_library(GMP_LIBRARY NAMES libgmp.a gmp REQUIRED)

add_library(tc_polyhedral STATIC context.cpp lower.cpp options.cpp)
target_link_libraries(tc_polyhedral PUBLIC tc_dsl PRIVATE ${ISL_LIBRARY} ${GMP_LIBRARY})

foreach(folder algebra sets ranges dependences dataflow cost fusion device codegen mapping planning)
  add_subdirectory(${folder})
endforeach()
