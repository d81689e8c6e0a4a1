target_sources(tc_polyhedral PRIVATE assemble.cpp chunks.cpp directions.cpp launches.cpp scratch.cpp)
