add_library(tc_fuzz OBJECT buffer.cpp draft.cpp main.cpp sample.cpp shrink.cpp steps.cpp term.cpp trial.cpp)
target_compile_options(tc_fuzz PRIVATE -O0)
target_link_libraries(tc_fuzz PUBLIC tc_api)

add_executable(fuzz_programs)
target_link_libraries(fuzz_programs PRIVATE tc_fuzz)
# With AddressSanitizer's run time in the process, the cpu device builds its kernels with it too.
add_executable(fuzz_programs_asan)
target_link_libraries(fuzz_programs_asan PRIVATE tc_fuzz)
target_link_options(fuzz_programs_asan PRIVATE -fsanitize=address)
