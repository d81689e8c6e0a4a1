tc_add_test(evaluate_test SOURCES evaluate_test.cpp LIBRARIES tc_dsl)
