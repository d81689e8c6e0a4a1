target_sources(tc_polyhedral PRIVATE assemble.cpp chunks.cpp launches.cpp scratch.cpp)
