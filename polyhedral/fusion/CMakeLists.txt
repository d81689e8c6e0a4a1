target_sources(tc_polyhedral PRIVATE hoisting.cpp inlining.cpp readers.cpp siblings.cpp)
