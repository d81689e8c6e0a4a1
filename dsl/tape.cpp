#include "dsl/tape.h"

#include <array>

#include "dsl/interruption.h"

namespace tc::dsl {

Tape::Tape(std::vector<Expr> indices, const std::vector<Expr>& roots,
           const std::function<ElementSource(const Expr&)>& source_of)
    : indices_(std::move(indices)) {
  for (const Expr& index : indices_) positions_.emplace(index, positions_.size());
  std::vector<std::vector<Expr>> levels(indices_.size() + 1);
  visit(roots, [&](const Expr& node) {
    if (node->kind == Kind::variable) return;
    positions_.emplace(node, positions_.size());
    size_t level = indices_.size();
    while (level > 0 && !uses(node, indices_[level - 1])) --level;
    levels[level].push_back(node);
  });
  registers_.resize(positions_.size());
  for (const std::vector<Expr>& level : levels) {
    level_starts_.push_back(instructions_.size());
    for (const Expr& node : level) {
      if (node->kind == Kind::constant) {
        registers_[positions_.at(node)] = to_word(node->value);
      } else {
        instructions_.push_back(translate(node, source_of));
      }
    }
  }
}

Tape::Instruction Tape::translate(const Expr& node,
                                  const std::function<ElementSource(const Expr&)>& source_of) {
  Instruction instruction{.result = &registers_[positions_.at(node)]};
  for (const Expr& operand : node->operands) instruction.operands.push_back(value_of(operand));
  if (node->kind == Kind::read) {
    instruction.source = source_of(node);
  } else if (!applies(node, trait::kOperator)) {
    instruction.call.emplace(*node);
  } else if (node->op != Op::select) {
    instruction.operation = operation_of(*node);
  }
  return instruction;
}

void Tape::run_from(size_t level) {
  if (++points_run_ == 0) check_interruption();
  for (const Instruction& step : std::span(instructions_).subspan(level_starts_[level])) {
    *step.result = step.operation != nullptr ? step.operation(*step.operands.front(), *step.operands.back())
                                             : run_special(step);
  }
}

Word Tape::run_special(const Instruction& instruction) {
  const std::vector<const Word*>& operands = instruction.operands;
  if (const ElementSource& source = instruction.source; source.load != nullptr) {
    int64_t offset = 0;
    for (size_t d = 0; d < operands.size(); ++d) {
      if (operands[d]->integer < 0 || operands[d]->integer >= source.shape[d]) return {};
      offset += operands[d]->integer * source.strides[d];
    }
    return source.load(source.elements, offset);
  }
  if (!instruction.call) return *operands[operands[0]->integer != 0 ? 1 : 2];
  std::array<Word, Call::kMaxArguments> arguments{};
  for (size_t k = 0; k < operands.size(); ++k) arguments[k] = *operands[k];
  return (*instruction.call)(arguments.data());
}

}  // namespace tc::dsl
