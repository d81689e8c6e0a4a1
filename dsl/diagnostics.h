#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dsl/source.h"
#include "tc/error.h"

namespace tc::dsl {

/// `FILE:LINE:COLUMN: label: message`, then the line with `span` marked.
[[nodiscard]] std::string mark(const Span& span, std::string_view label, std::string_view message);

/// Throws a `ProgramError` that marks `span`. `help`, unless empty, says what to do.
[[noreturn]] void fail(const Span& span, std::string_view message, std::string_view help = {});

/// Throws `error` again, with a note that marks the call that led to it.
[[noreturn]] void fail_in_call(const ProgramError& error, const Span& call);

/// The span's text in backquotes, on one line and cut short if it is long.
[[nodiscard]] std::string quote(const Span& span);

/// "did you mean `x`?" for the candidate nearest to `name`, or `otherwise` if none is near.
[[nodiscard]] std::string suggest(std::string_view name, const std::vector<std::string_view>& candidates,
                                  std::string_view otherwise = {});

/// As in "1 subscript" and "2 subscripts".
[[nodiscard]] std::string count_of(size_t count, std::string_view noun);

}  // namespace tc::dsl
