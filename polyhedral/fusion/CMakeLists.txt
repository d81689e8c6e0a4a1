target_sources(tc_polyhedral PRIVATE demand.cpp hoisting.cpp inlining.cpp readers.cpp siblings.cpp)
