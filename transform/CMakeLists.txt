find_package(Boost REQUIRED)

add_library(tc_transform STATIC
  analysis/readers.cpp analysis/rows.cpp analysis/traffic.cpp analysis/versions.cpp
  context.cpp
  fusion/demand.cpp fusion/factored_powers.cpp fusion/hoisting.cpp fusion/inlining.cpp fusion/ragged.cpp
  fusion/running_reductions.cpp fusion/shifted_sums.cpp fusion/tables.cpp fusion/windows.cpp
  memory/chunks.cpp memory/lifetimes.cpp memory/live_steps.cpp memory/memory.cpp memory/padding.cpp
  memory/recomputation.cpp memory/sections.cpp
  numerics/exact_rounding.cpp numerics/index_doubles.cpp numerics/one_value.cpp numerics/rare_cases.cpp
  numerics/roundings.cpp
  numerics/short_math.cpp
  products/convolution.cpp products/factoring.cpp products/guards.cpp products/product.cpp products/wide_numbers.cpp)
target_link_libraries(tc_transform PUBLIC tc_plan tc_polyhedral PRIVATE Boost::headers)
