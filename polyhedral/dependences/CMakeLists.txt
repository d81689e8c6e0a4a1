target_sources(tc_polyhedral PRIVATE recurrence.cpp)
