add_library(tc_test_support STATIC example.cpp)
target_compile_options(tc_test_support PRIVATE -O1)
target_link_libraries(tc_test_support PUBLIC tc_api GTest::gtest)
