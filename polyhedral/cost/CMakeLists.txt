target_sources(tc_polyhedral PRIVATE traffic.cpp)
