# tc_embed(TARGET FILE): lets TARGET's sources write `#include "NAME.inc"`, where NAME is FILE's base
# name, to get the text of FILE as a string literal.
function(tc_embed target path)
  get_filename_component(source ${path} ABSOLUTE)
  get_filename_component(name ${path} NAME)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.inc
       CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
