add_library(tc_kernel STATIC
  accesses.cpp blocked_sums.cpp branches.cpp capacity.cpp checker.cpp emitter.cpp ir.cpp kernel.cpp primitives.cpp printer.cpp
  reduction_loops.cpp size_arithmetic.cpp spelling.cpp staging.cpp strips.cpp team.cpp team_walk.cpp
  product_definitions.cpp
  host/host_kernel.cpp host/host_printer.cpp host/invariants.cpp host/spread.cpp host/vector_spelling.cpp
  tiles/cores.cpp tiles/global_matrix.cpp tiles/register_tile.cpp tiles/ring.cpp tiles/shared_tile.cpp)
target_link_libraries(tc_kernel PUBLIC tc_transform)
