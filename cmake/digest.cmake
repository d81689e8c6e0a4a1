# cmake -DOUTPUT=FILE -DINPUTS=FILE;... -P digest.cmake: writes a digest of the inputs' contents as a string
# literal.
foreach(input ${INPUTS})
  file(SHA256 ${input} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest ${digests})
file(WRITE ${OUTPUT} "\"${digest}\"\n")
