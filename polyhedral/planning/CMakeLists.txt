target_sources(tc_polyhedral PRIVATE assemble.cpp launches.cpp scratch.cpp)
