tc_add_test(executable_test SOURCES executable_test.cpp LIBRARIES tc_runtime)
target_include_directories(executable_test SYSTEM PRIVATE ${TC_CUDA_INCLUDE_DIR})
# With AddressSanitizer's run time in the process, the checking cpu device builds kernels that use it.
tc_add_test(compiler_test SOURCES compiler_test.cpp LIBRARIES tc_runtime -fsanitize=address)
