#pragma once

#include <string>
#include <string_view>

#include "plan/plan.h"
#include "plan/target.h"

namespace tc::schedule {
struct Account;  // schedule/assembly/account.h
}

namespace tc::api {

/// A typical card of the architecture `name`, as in `sm_90`. Throws `ArgumentError` for any other name.
[[nodiscard]] plan::Target card_named(std::string_view name);

/// The schedule for people: first what they can act on, then the notes and the decisions.
[[nodiscard]] std::string schedule_text(const plan::Plan& plan, const schedule::Account& account,
                                        const plan::Target& target);

}  // namespace tc::api
