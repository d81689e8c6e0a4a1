target_sources(tc_polyhedral PRIVATE linear.cpp rewrite.cpp short_math.cpp simplify.cpp)
