# cmake -DTEMPLATE=FILE -DOUTPUT=FILE -DINPUTS=FILE;... -P digest.cmake: copies the template, with a digest of
# the inputs' contents for @digest@.
foreach(input ${INPUTS})
  file(SHA256 ${input} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest ${digests})
configure_file(${TEMPLATE} ${OUTPUT} @ONLY)
