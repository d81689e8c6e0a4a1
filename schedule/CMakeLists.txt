add_library(tc_schedule STATIC
  assembly/account.cpp assembly/assemble.cpp assembly/directions.cpp assembly/launches.cpp assembly/scratch.cpp
  cost/occupancy.cpp cost/shortlist.cpp cost/warp_access.cpp
  cpu/fusion.cpp cpu/lower_stages.cpp cpu/map_for_cpu.cpp cpu/masks.cpp cpu/nest.cpp cpu/nest_writer.cpp
  cpu/operands.cpp cpu/reductions.cpp cpu/register_tiles.cpp cpu/shares.cpp cpu/task_writer.cpp cpu/tasks.cpp
  cpu/tile_loops.cpp
  gpu/cascade/blocking.cpp gpu/cascade/cascade.cpp gpu/cascade/cascade_kernel.cpp gpu/cascade/map_cascade.cpp
  gpu/cascade/sharing.cpp
  gpu/contraction/banks.cpp gpu/contraction/bit_counts.cpp gpu/contraction/contraction.cpp
  gpu/contraction/estimate.cpp gpu/contraction/map_contraction.cpp gpu/contraction/search.cpp
  gpu/contraction/squares.cpp
  gpu/contraction/tensor_cores.cpp gpu/contraction/tiled_kernel.cpp gpu/contraction/tiling.cpp
  gpu/direct/column_sums.cpp gpu/direct/direct.cpp gpu/direct/direct_layout.cpp
  gpu/direct/direct_grid.cpp gpu/direct/direct_kernel.cpp gpu/direct/map_check.cpp
  gpu/map_groups.cpp gpu/split_indices.cpp
  gpu/products/library_step.cpp gpu/products/map_by_fourier.cpp
  gpu/products/map_matrix_product.cpp gpu/products/matrix_form.cpp
  gpu/products/quiet_windows.cpp gpu/products/read_scale.cpp gpu/products/spectra.cpp
  gpu/products/transform_errors.cpp
  gpu/readouts/form_readouts.cpp gpu/readouts/map_readout.cpp
  gpu/recurrence/chain.cpp gpu/recurrence/followers.cpp gpu/recurrence/map_recurrence.cpp gpu/recurrence/scan.cpp
  gpu/recurrence/bounded_selection.cpp gpu/recurrence/kept_keys.cpp gpu/recurrence/product_bound.cpp
  gpu/recurrence/key_forms.cpp gpu/recurrence/marks.cpp
  gpu/recurrence/look_back.cpp gpu/recurrence/selection.cpp gpu/recurrence/separation.cpp gpu/recurrence/tickets.cpp
  gpu/recurrence/staircase.cpp gpu/recurrence/step_algebra.cpp gpu/recurrence/team_scan.cpp
  gpu/recurrence/wavefront.cpp gpu/recurrence/wavefront_layout.cpp
  gpu/scatter/atomics.cpp gpu/scatter/map_scatter.cpp gpu/scatter/map_slices.cpp
  gpu/scatter/repeatable.cpp
  gpu/streams/box_window.cpp gpu/streams/chains.cpp gpu/streams/form_streams.cpp gpu/streams/grid.cpp
  gpu/streams/map_stream.cpp gpu/streams/members.cpp gpu/streams/pooling.cpp gpu/streams/tile.cpp
  gpu/sweeps/axes.cpp gpu/sweeps/column_feed.cpp gpu/sweeps/column_values.cpp gpu/sweeps/computing.cpp
  gpu/sweeps/cone.cpp gpu/sweeps/crossing.cpp gpu/sweeps/factors.cpp gpu/sweeps/feeding.cpp gpu/sweeps/find_sweep.cpp
  gpu/sweeps/form_sweeps.cpp gpu/sweeps/join_sweeps.cpp gpu/sweeps/joining.cpp gpu/sweeps/map_sweep.cpp
  gpu/sweeps/masks.cpp gpu/sweeps/matrix_products.cpp gpu/sweeps/multiplier.cpp gpu/sweeps/normal_form.cpp
  gpu/sweeps/peak.cpp gpu/sweeps/points.cpp gpu/sweeps/prologue.cpp gpu/sweeps/results.cpp gpu/sweeps/scores.cpp gpu/sweeps/staged.cpp
  gpu/sweeps/sweep.cpp gpu/sweeps/sweep_estimate.cpp gpu/sweeps/sweep_layout.cpp gpu/sweeps/tile_walk.cpp
  gpu/sweeps/conditions.cpp gpu/sweeps/flags.cpp gpu/sweeps/mask_tables.cpp gpu/sweeps/shared_condition.cpp
  gpu/sweeps/quick_functions.cpp gpu/sweeps/totals.cpp gpu/sweeps/weighing.cpp gpu/sweeps/winners.cpp
  gpu/sweeps/early_loads.cpp gpu/sweeps/one_step.cpp
  gpu/sweeps/few_rows.cpp gpu/sweeps/long_sums.cpp gpu/sweeps/one_hot.cpp gpu/sweeps/sparse_sums.cpp
  groups/group.cpp groups/pieces.cpp groups/riders.cpp groups/siblings.cpp
  stages/divided.cpp stages/factored.cpp stages/in_place.cpp stages/padded.cpp stages/timeline.cpp
  lower.cpp phases.cpp trace.cpp)
target_link_libraries(tc_schedule PUBLIC tc_kernel)
