tc_add_test(dataflow_test SOURCES dataflow_test.cpp operands_test.cpp LIBRARIES tc_test_support)
tc_add_test(gradient_test SOURCES gradient_test.cpp LIBRARIES tc_test_support)
