find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tensor_comprehensions)
nanobind_add_module(tc_python NOMINSIZE NB_SUPPRESS_WARNINGS call.cpp gil.cpp module.cpp savings.cpp
                    shape_formulas.cpp shortcut.cpp tuning.cpp xla.cpp)
target_link_libraries(tc_python PRIVATE tc_api)
# Of jaxlib, the module needs one C header, and nothing at run time.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import jaxlib; print(jaxlib.__path__[0])"
                OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
target_include_directories(tc_python SYSTEM PRIVATE ${jaxlib}/include)
target_link_options(tc_python PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(tc_python PRIVATE TC_VERSION="${PROJECT_VERSION}")
set_target_properties(tc_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# With links to the sources beside the module, the package imports from the build folder.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS tensor_comprehensions/*.py tensor_comprehensions/*/__init__.py)
list(TRANSFORM sources REPLACE "(/tensor_comprehensions/[^/]+)/__init__.py$" "\\1")  # A subpackage is one link.
foreach(source ${sources})
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
# As in an installed package, PyTorch finds the back end named "tc" by its entry point.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tc_build_folder-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tc-build-folder\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\ntc = tensor_comprehensions:backend\n")
configure_file(tc-gram.in ${PROJECT_BINARY_DIR}/bin/tc-gram @ONLY)

if(SKBUILD)
  # The wheel carries the libraries that a machine with Python may lack. pip puts NVIDIA's beside it.
  set_target_properties(tc_python tcc PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../nvidia/cu13/lib")
  target_link_options(tc_python PRIVATE LINKER:--disable-new-dtags)  # The path then holds for isl's needs too.
  install(TARGETS tc_python tcc
          RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES "^lib(isl|gmp|boost)" PRE_EXCLUDE_REGEXES ".*"
          DESTINATION tensor_comprehensions COMPONENT python)
endif()
