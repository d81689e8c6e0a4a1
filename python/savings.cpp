#include "python/savings.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/generalise.h"
#include "dsl/assumptions.h"
#include "polyhedral/ranges/elaborate.h"

namespace tc::python {
namespace {

struct Planned {
  polyhedral::Saving saving;
  std::unique_ptr<const api::Coverage> coverage;
};

Planned plan_widely(api::Definition& definition, const std::string& forward, const api::Call& call) {
  const api::Problem exact = definition.pose(call);
  polyhedral::Saving saving;
  const auto pose = [&](const api::Pattern& pattern) { return definition.pose(call, &pattern); };
  // The plan has no steps: it only says where the choice holds.
  const auto choose = [&](const api::Problem& problem) {
    const dsl::ForkDelay delay;
    const dsl::Assumptions assumptions(problem.assumptions);
    const auto is_floating = [](const dsl::Output& output) { return !is_whole(output.type); };
    if (std::ranges::any_of(problem.graph.outputs, is_floating))
      saving = polyhedral::saving_of(definition.module(), forward, problem.signature);
    plan::Plan plan;
    plan.assumptions = assumptions.conditions();
    return plan;
  };
  api::GeneralPlan general =
      api::generalise(definition.note(definition.numbers_of(call)), exact, {pose, choose});
  return {std::move(saving),
          std::make_unique<api::Coverage>(std::move(general.pattern), general.problem, general.plan)};
}

nb::tuple tuple_of(const auto& items) { return nb::tuple(nb::cast(items)); }

}  // namespace

nb::object Savings::find(const api::Call& call) const {
  const api::CallNumbers& numbers = definition().numbers_of(call);
  const auto choice = std::ranges::find_if(
      choices_, [&](const Choice& one) { return one.coverage->sizes_for(numbers).has_value(); });
  return choice != choices_.end() ? choice->saving : nb::none();
}

nb::object Savings::choose(const api::Call& call) {
  if (nb::object known = find(call); !known.is_none()) return known;
  Planned planned = [&] {
    const ReleasedGil released;
    return plan_widely(definition(), forward_, call);
  }();
  std::vector<size_t> numbers;
  for (size_t p = 0; p < call.inputs.size(); ++p) {
    if (call.inputs[p].tensor() == nullptr) numbers.push_back(p);
  }
  const polyhedral::Saving& saving = planned.saving;
  nb::object result = nb::make_tuple(tuple_of(numbers), tuple_of(saving.inputs), tuple_of(saving.outputs),
                                     tuple_of(saving.temporaries), tuple_of(saving.twins));
  if (choices_.size() == definition().settings().kept_shapes) choices_.pop_front();
  choices_.push_back({std::move(planned.coverage), result});
  return result;
}

void bind_savings(nb::module_& module) {
  nb::class_<Savings>(module, "Savings")
      .def(nb::init<Function, std::string>())
      .def("choose", [](Savings& self, const Arguments& given) { return self.choose(given.arguments()); });
}

}  // namespace tc::python
