# tc_find_library(NAME): defines the target `system::NAME` for libNAME. Programs get the static library, so that
# they run on a machine that has only CUDA. Shared objects get the shared one: distributions do not build the
# static ones as position-independent code.
function(tc_find_library name)
  find_library(TC_${name}_SHARED NAMES ${name} REQUIRED)
  find_library(TC_${name}_STATIC NAMES lib${name}.a ${name} REQUIRED)
  add_library(system::${name} INTERFACE IMPORTED GLOBAL)
  set(is_program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
  target_link_libraries(system::${name} INTERFACE
                        "$<IF:${is_program},${TC_${name}_STATIC},${TC_${name}_SHARED}>")
endfunction()
