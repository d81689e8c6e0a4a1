find_package(GTest REQUIRED)

# Reading these headers is half of the time that a test takes to compile, so it is done once.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_executable(tc_test_headers ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_compile_options(tc_test_headers PRIVATE -O0)
target_link_libraries(tc_test_headers PRIVATE GTest::gmock GTest::gtest_main)
target_precompile_headers(tc_test_headers PRIVATE <algorithm> <cmath> <filesystem> <numeric> <random> <span>
                          <unordered_map> <gmock/gmock.h>)

# tc_add_test(NAME SOURCES file... LIBRARIES target...): one GoogleTest program, run by CTest.
function(tc_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_precompile_headers(${name} REUSE_FROM tc_test_headers)
  target_compile_definitions(${name} PRIVATE TC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/test-cache)
endfunction()

foreach(folder support dsl parser plan polyhedral transform kernel schedule runtime autotune api fuzz libfuzzer)
  add_subdirectory(${folder})
endforeach()
