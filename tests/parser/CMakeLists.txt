tc_add_test(parser_test SOURCES parser_test.cpp LIBRARIES tc_parser)
