target_sources(tc_polyhedral PRIVATE direct.cpp direct_layout.cpp mappings.cpp split_indices.cpp split_reduction.cpp)
add_subdirectory(contraction)
add_subdirectory(recurrence)
add_subdirectory(scatter)
