# tools/fuzz links and runs these. They are compiled here only so that they keep up with the code.
add_library(libfuzzer_targets OBJECT npy_fuzzer.cpp options_fuzzer.cpp source_fuzzer.cpp)
target_compile_options(libfuzzer_targets PRIVATE -O0)
target_link_libraries(libfuzzer_targets PRIVATE tc_api)
