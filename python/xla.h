#pragma once

#include <nanobind/nanobind.h>

namespace tc::python {

/// Adds to `module` what lets XLA run a call, by its foreign function interface and without Python.
void bind_xla(nanobind::module_& module);

}  // namespace tc::python
