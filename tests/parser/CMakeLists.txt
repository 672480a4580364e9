add_library(stream_writer OBJECT stream_writer.cpp)
subband_test(parser_test.cpp)
target_sources(parser_test PRIVATE box_test.cpp fault_test.cpp plan_rules.cpp reader_test.cpp)
target_link_libraries(parser_test PRIVATE stream_writer)
