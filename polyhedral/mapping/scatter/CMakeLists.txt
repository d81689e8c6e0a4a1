target_sources(tc_polyhedral PRIVATE atomics.cpp map_scatter.cpp repeatable.cpp)
