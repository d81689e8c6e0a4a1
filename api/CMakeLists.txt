add_library(tc_api STATIC definition.cpp dlpack.cpp npy.cpp npy_header.cpp overlap.cpp problem.cpp program.cpp
                          replacement.cpp specialization.cpp tensor.cpp tuning.cpp)
target_include_directories(tc_api PUBLIC include)
target_link_libraries(tc_api PUBLIC tc_autotune tc_kernels_library tc_runtime)
