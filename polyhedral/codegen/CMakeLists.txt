target_sources(tc_polyhedral PRIVATE accesses.cpp emitter.cpp kernel.cpp rare_cases.cpp reduction_loops.cpp spelling.cpp team.cpp)
