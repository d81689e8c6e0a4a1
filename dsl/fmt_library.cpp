// Distributions ship fmt only as a shared library. Compiling it here, once, keeps the binaries
// self-contained without making every file pay for the header-only form.
#include <fmt/format-inl.h>
