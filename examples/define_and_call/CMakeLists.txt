cmake_minimum_required(VERSION 3.22)
project(define_and_call LANGUAGES CXX)

if(NOT TARGET tc::tc)
  find_package(tc REQUIRED)
endif()
add_executable(define_and_call main.cpp)
target_link_libraries(define_and_call PRIVATE tc::tc)
