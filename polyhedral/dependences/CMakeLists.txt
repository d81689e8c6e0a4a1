target_sources(tc_polyhedral PRIVATE recurrence.cpp)
target_sources(tc_polyhedral PRIVATE distances.cpp)
