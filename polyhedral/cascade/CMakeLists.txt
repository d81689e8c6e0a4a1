target_sources(tc_polyhedral PRIVATE blocking.cpp cascade.cpp cascade_kernel.cpp map_cascade.cpp sharing.cpp)
