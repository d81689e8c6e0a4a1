target_sources(tc_polyhedral PRIVATE chain.cpp followers.cpp map_recurrence.cpp scan.cpp staircase.cpp
                                     step_algebra.cpp team_scan.cpp timeline.cpp wavefront.cpp wavefront_layout.cpp)
