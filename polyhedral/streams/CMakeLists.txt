target_sources(tc_polyhedral PRIVATE box_window.cpp chains.cpp form_streams.cpp grid.cpp tile.cpp map_stream.cpp members.cpp pooling.cpp)
