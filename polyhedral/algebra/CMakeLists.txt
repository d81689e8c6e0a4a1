target_sources(tc_polyhedral PRIVATE linear.cpp rewrite.cpp simplify.cpp)
