tc_add_test(executable_test SOURCES executable_test.cpp LIBRARIES tc_runtime)
target_include_directories(executable_test SYSTEM PRIVATE ${TC_CUDA_INCLUDE_DIR})
tc_add_test(thread_pool_test SOURCES thread_pool_test.cpp LIBRARIES tc_runtime)
# With AddressSanitizer's run time in the process, the checking emulator builds kernels that use it.
tc_add_test(compiler_test SOURCES compiler_test.cpp LIBRARIES tc_runtime -fsanitize=address)

# test_drivers.py puts its folder on LD_LIBRARY_PATH.
add_library(mock_cuda SHARED mock_cuda.cpp)
target_compile_options(mock_cuda PRIVATE -O0)
target_include_directories(mock_cuda PRIVATE $<TARGET_PROPERTY:tc_runtime,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(mock_cuda SYSTEM PRIVATE ${TC_CUDA_INCLUDE_DIR})
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock-cuda)
