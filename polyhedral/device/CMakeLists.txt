target_sources(tc_polyhedral PRIVATE prelude.cpp)
foreach(header values memory float_math double_math tensor_cores)
  tc_embed(tc_polyhedral ${header}.cuh)
endforeach()
