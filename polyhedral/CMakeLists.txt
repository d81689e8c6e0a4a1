tc_find_library(isl)
tc_find_library(gmp)

add_library(tc_polyhedral STATIC
  batching/batch.cpp
  dataflow/build_flow.cpp dataflow/flow.cpp dataflow/preimage.cpp dataflow/prune.cpp dataflow/slices.cpp
  dataflow/updates.cpp
  dependences/distances.cpp dependences/recurrence.cpp
  loops/phases.cpp loops/pinning.cpp loops/unrolling.cpp orders/keys.cpp orders/places.cpp orders/sorting.cpp
  gradient/cycles.cpp gradient/gaps.cpp gradient/gathers.cpp gradient/log_sums.cpp
  gradient/reverse.cpp gradient/saving.cpp gradient/shares.cpp gradient/symmetries.cpp
  gradient/transpose.cpp gradient/versions.cpp gradient/writer.cpp
  ranges/bindings.cpp ranges/derived_call.cpp ranges/draft.cpp ranges/elaborate.cpp ranges/exactness.cpp ranges/inference.cpp
  ranges/magnitudes.cpp ranges/operands.cpp ranges/parts.cpp ranges/scaling.cpp ranges/sizes.cpp
  ranges/proof.cpp ranges/scalars.cpp ranges/sequence.cpp ranges/shapes.cpp ranges/solver.cpp ranges/starts.cpp
  scheduling/constraints.cpp scheduling/loop_generator.cpp scheduling/scheduler.cpp scheduling/stand_ins.cpp
  sets/index_space.cpp sets/questions.cpp sets/tile_domain.cpp sets/watchdog.cpp)
target_link_libraries(tc_polyhedral PUBLIC tc_dsl PRIVATE system::isl system::gmp)
