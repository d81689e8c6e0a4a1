target_sources(tc_polyhedral PRIVATE prelude.cpp)
foreach(header values memory float_math double_math)
  tc_embed(tc_polyhedral ${header}.cuh)
endforeach()
