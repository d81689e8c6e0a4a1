target_sources(tc_polyhedral PRIVATE index_space.cpp watchdog.cpp)
