find_package(Threads REQUIRED)
find_path(TC_CUDA_INCLUDE_DIR nvrtc.h REQUIRED
          HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME
          PATHS /usr/local/cuda
          PATH_SUFFIXES include nvidia/cu13/include)
# NVRTC knows the option -minimal from 12.4 on. tools/setup has the same bound.
file(STRINGS ${TC_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
if(NOT cuda_version GREATER_EQUAL 12040)
  set(too_old ${TC_CUDA_INCLUDE_DIR})
  unset(TC_CUDA_INCLUDE_DIR CACHE)
  message(FATAL_ERROR "The CUDA toolkit of ${too_old} is older than 12.4. Set CUDA_HOME to a newer one, "
                      "or run tools/setup, which fetches what is needed.")
endif()
get_filename_component(cuda_root ${TC_CUDA_INCLUDE_DIR} DIRECTORY)
if(SKBUILD)
  set(cuda_root /usr/local/cuda)  # pip's copy lies in a temporary folder, which anyone may create again later.
endif()
find_package(Boost REQUIRED)
tc_find_library(boost_context)

add_library(tc_runtime STATIC
  call.cpp device.cpp host_device.cpp step_times.cpp tensor.cpp
  compilers/compiler.cpp compilers/host_compiler.cpp compilers/kernel_cache.cpp compilers/nvrtc.cpp
  cpu/cpu_device.cpp cpu/thread_pool.cpp
  cuda/block_cache.cpp cuda/cublas.cpp cuda/cuda_device.cpp cuda/cuda_executable.cpp cuda/cufft.cpp cuda/driver.cpp
  cuda/fault_board.cpp cuda/graph_timer.cpp cuda/memory_pool.cpp cuda/side_streams.cpp
  emulator/backlog.cpp emulator/emulator_device.cpp emulator/fibers.cpp emulator/grid.cpp emulator/libraries.cpp
  system/cleanup.cpp system/files.cpp system/parallel.cpp system/shared_library.cpp)
target_include_directories(tc_runtime SYSTEM PRIVATE ${TC_CUDA_INCLUDE_DIR})
target_link_libraries(tc_runtime PUBLIC tc_plan
                      PRIVATE Boost::headers system::boost_context Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(system/shared_library.cpp PROPERTIES COMPILE_DEFINITIONS TC_CUDA_ROOT="${cuda_root}")
tc_embed(tc_runtime ../dsl/host_math.h)
tc_embed(tc_runtime cpu/vector_math.h)
tc_embed(tc_runtime cpu/vectors.h)
tc_embed(tc_runtime emulator/block.h)
tc_embed(tc_runtime emulator/shim.cuh)
