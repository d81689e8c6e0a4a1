// Distributions ship fmt only as a shared library. Compiling it here, once, keeps the binaries
// self-contained without making every file pay for the header-only form.
#include <fmt/format-inl.h>

// Declared `extern` by fmt's headers.
template auto fmt::detail::thousands_sep_impl<char>(locale_ref) -> thousands_sep_result<char>;
template auto fmt::detail::decimal_point_impl<char>(locale_ref) -> char;
