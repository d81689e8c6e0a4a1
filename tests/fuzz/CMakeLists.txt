add_library(tc_fuzz OBJECT buffer.cpp draft.cpp gradients.cpp hard_steps.cpp later_steps.cpp main.cpp
                           resizing.cpp sample.cpp shrink.cpp steps.cpp term.cpp trial.cpp)
target_compile_options(tc_fuzz PRIVATE -O0)
target_link_libraries(tc_fuzz PUBLIC tc_api tc_error_bounds)

add_executable(fuzz_programs)
target_link_libraries(fuzz_programs PRIVATE tc_fuzz)
# With AddressSanitizer's run time in the process, the host's devices build their kernels with it too.
add_executable(fuzz_programs_asan)
target_link_libraries(fuzz_programs_asan PRIVATE tc_fuzz)
target_link_options(fuzz_programs_asan PRIVATE -fsanitize=address)

add_test(NAME random_programs COMMAND fuzz_programs_asan --count 50 --shrink 0)
add_test(NAME random_gradients COMMAND fuzz_programs --gradients --device reference --count 60 --shrink 0)
add_test(NAME random_gradient_kernels COMMAND fuzz_programs_asan --gradients --seed 60 --count 15 --shrink 0)
add_test(NAME random_programs_on_cpu COMMAND fuzz_programs_asan --device cpu --seed 100 --count 60 --shrink 0)
add_test(NAME random_gradients_on_cpu COMMAND fuzz_programs --gradients --device cpu --seed 75 --count 15 --shrink 0)
add_test(NAME random_sizes COMMAND fuzz_programs_asan --sizes --seed 10000 --count 25 --shrink 0)
add_test(NAME random_sizes_on_cpu COMMAND fuzz_programs_asan --sizes --device cpu --seed 10025 --count 25 --shrink 0)
foreach(theme ranges logits spikes quotients slopes transforms)
  add_test(NAME random_${theme} COMMAND fuzz_programs_asan --theme ${theme} --count 8 --shrink 0)
endforeach()
foreach(theme loops orders ragged numbers)
  set(flags --theme ${theme} --seed 10000 --shrink 0)
  add_test(NAME random_${theme} COMMAND fuzz_programs_asan ${flags} --count 6)
  add_test(NAME random_${theme}_on_cpu COMMAND fuzz_programs ${flags} --device cpu --count 4)
  add_test(NAME random_${theme}_gradients COMMAND fuzz_programs ${flags} --gradients --device reference --count 10)
endforeach()
# An input that is an output's own memory, under a stream's halos and a cascade's last tile; a growing scan.
foreach(seed 3109 5207 5156)
  add_test(NAME random_seed_${seed} COMMAND fuzz_programs_asan --seed ${seed} --count 1 --shrink 0)
endforeach()
# A stream whose pooling depends on a size that varies.
add_test(NAME random_seed_30095 COMMAND fuzz_programs_asan --sizes --seed 30095 --count 1 --shrink 0)

# A run with broken kernels passes if its output matches `report`.
function(tc_add_sabotage name report)
  add_test(NAME ${name} COMMAND fuzz_programs_asan --count 50 ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION ${report})
endfunction()
tc_add_sabotage(dropped_barrier_is_found_and_shrunk "shrinks to --rolls.*differ by more than"
                --sabotage barrier --failures 1 --shrink 8)
tc_add_sabotage(loosened_guard_is_found "AddressSanitizer: heap-buffer-overflow"
                --sabotage guard --failures 5 --shrink 0)
# Nested sums of 64-bit integers, whose loops must not be written out inside one another.
add_test(NAME random_seed_952190 COMMAND fuzz_programs --sizes --seed 952190 --count 1 --shrink 0)
# A gradient that looks for the least of some windows' sums, which two sections compute.
add_test(NAME random_seed_1006105 COMMAND fuzz_programs --gradients --seed 1006105 --count 1 --shrink 0)
# A sum of 64-bit integers that two loops over chunks cut.
add_test(NAME random_seed_1038233 COMMAND fuzz_programs --device cpu --seed 1038233 --count 1 --shrink 0)
