target_sources(tc_polyhedral PRIVATE demand.cpp factored_powers.cpp hoisting.cpp inlining.cpp readers.cpp riders.cpp rows.cpp siblings.cpp tables.cpp)
