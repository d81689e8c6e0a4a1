target_sources(tc_polyhedral PRIVATE banks.cpp contraction.cpp estimate.cpp map_contraction.cpp search.cpp tensor_cores.cpp tiled_kernel.cpp tiling.cpp)
