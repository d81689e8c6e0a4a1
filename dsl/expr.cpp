#include "dsl/expr.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "dsl/bounds.h"
#include "dsl/evaluate.h"
#include "dsl/fork.h"
#include "dsl/op_table.h"

namespace tc::dsl {
namespace {

uint64_t bits_of(const Scalar& value) {
  return std::visit([](auto number) { return std::bit_cast<uint64_t>(number); }, value);
}

uint64_t hash_of(const Node& node) {
  uint64_t hash = 0;
  const auto mix = [&hash](auto word) {
    hash = (hash ^ static_cast<uint64_t>(word)) * 0x9E3779B97F4A7C15U + 1;
    hash ^= hash >> 29;
  };
  mix(node.kind);
  mix(node.type);
  mix(node.op);
  mix(node.is_checked || node.is_padded);
  mix(node.id);
  // Kernels for one range of sizes then have one text, whichever call they were compiled for.
  if (node.kind != Kind::size) mix(bits_of(node.value));
  if (node.first) mix(node.first->hash + 2 * node.last->hash);
  mix(node.bounds.min);
  mix(node.bounds.max);
  for (const char letter : node.name) mix(letter);
  for (const Expr& operand : node.operands) mix(operand->hash);
  for (const int64_t coefficient : node.coefficients) mix(coefficient);
  return hash;
}

bool are_equal(const Node& a, const Node& b) {
  return a.kind == b.kind && a.type == b.type && a.op == b.op && a.is_checked == b.is_checked &&
         a.is_padded == b.is_padded && a.id == b.id && bits_of(a.value) == bits_of(b.value) &&
         a.bounds == b.bounds && a.name == b.name && a.operands == b.operands &&
         a.coefficients == b.coefficients && a.first == b.first && a.last == b.last;
}

std::vector<int> free_variables(const Node& node) {
  if (node.kind == Kind::variable) return {node.id};
  std::vector<int> ids;
  for (const Expr& operand : node.operands)
    ids.insert(ids.end(), operand->variables.begin(), operand->variables.end());
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  if (node.kind == Kind::reduce) {
    for (size_t k = 0; k + 1 < node.operands.size(); ++k) std::erase(ids, node.operands[k]->id);
  }
  return ids;
}

bool is_known_number(const Expr& expr) {
  return expr->is_size || (expr->kind == Kind::constant && is_whole(expr->type));
}

void derive_sizes(Node& node) {
  node.varies = node.kind == Kind::size || node.first || std::ranges::any_of(node.operands, &Node::varies);
  const bool is_arithmetic =
      node.kind == Kind::linear || (node.kind == Kind::apply && info_of(node.op).has(trait::kOperator));
  node.is_size = node.kind == Kind::size || (node.varies && is_arithmetic && is_whole(node.type) &&
                                             std::ranges::all_of(node.operands, is_known_number));
  if (node.is_size && is_arithmetic) {
    std::vector<int64_t> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), &Node::typical);
    node.typical = evaluate_size(node, operands);
  } else if (node.is_size || (node.kind == Kind::constant && is_whole(node.type))) {
    node.typical = std::get<int64_t>(node.value);
  }
}

/// The living nodes whose hashes fall in one class. Several shards keep compiling threads from queueing.
struct Shard {
  struct Entry {
    const Node* node;
    std::weak_ptr<const Node> owner;
  };
  Mutex mutex;
  std::unordered_multimap<uint64_t, Entry> entries;
};

Shard& shard_of(uint64_t hash) {
  constexpr size_t kShards = 64;
  static auto* const shards =
      new Shard[kShards];  // Never freed: static expressions may outlive it otherwise.
  return shards[(hash >> 40) % kShards];
}

void release(const Node* node) {
  {
    Shard& shard = shard_of(node->hash);
    const std::scoped_lock lock(shard.mutex);
    auto entry = shard.entries.equal_range(node->hash).first;
    while (entry->second.node != node) ++entry;
    shard.entries.erase(entry);
  }
  delete node;
}

}  // namespace

Expr intern(Node node) {
  node.bounds = bounds_of(node);
  node.hash = hash_of(node);
  Shard& shard = shard_of(node.hash);
  const std::scoped_lock lock(shard.mutex);
  for (auto [entry, end] = shard.entries.equal_range(node.hash); entry != end; ++entry) {
    if (!are_equal(*entry->second.node, node)) continue;
    if (Expr known = entry->second.owner.lock()) return known;
  }
  node.variables = free_variables(node);
  derive_sizes(node);
  Expr made(new Node(std::move(node)), release);
  shard.entries.emplace(made->hash, Shard::Entry{made.get(), made});
  return made;
}

Expr make_constant(Type type, Scalar value) { return intern({.type = type, .value = value}); }
Expr make_integer(int64_t value) { return make_constant(Type::int64, value); }
Expr make_boolean(bool value) { return make_constant(Type::boolean, int64_t{value}); }

Expr make_read(TensorId tensor, Type held, std::vector<Expr> subscripts, bool is_checked) {
  return intern({.kind = Kind::read,
                 .type = held,
                 .is_checked = is_checked,
                 .id = tensor,
                 .operands = std::move(subscripts)});
}

Expr make_apply(Op op, std::vector<Expr> operands) {
  const OpInfo& info = info_of(op);
  const auto shared = std::ranges::find_if(info.operands, [](const Operand& one) { return !one.type; });
  const Type type = info.result ? *info.result : operands.at(shared - info.operands.begin())->type;
  return make_apply(op, type, std::move(operands));
}

Expr make_apply(Op op, Type type, std::vector<Expr> operands) {
  return intern({.kind = Kind::apply, .type = type, .op = op, .operands = std::move(operands)});
}

Expr make_cast(Type type, Expr operand) { return make_apply(Op::cast, type, {std::move(operand)}); }

Expr make_symbol(std::string name, Type type) {
  return intern({.kind = Kind::symbol, .type = type, .name = std::move(name)});
}

Expr with_operands(const Expr& expr, std::vector<Expr> operands) {
  if (operands == expr->operands) return expr;
  return intern({.kind = expr->kind,
                 .type = expr->type,
                 .op = expr->op,
                 .is_checked = expr->is_checked,
                 .is_padded = expr->is_padded,
                 .id = expr->id,
                 .value = expr->value,
                 .name = expr->name,
                 .operands = std::move(operands),
                 .coefficients = expr->coefficients});
}

bool uses(const Expr& expr, const Expr& variable) {
  return std::ranges::binary_search(expr->variables, variable->id);
}

void visit(const std::vector<Expr>& roots, const std::function<void(const Expr&)>& visitor) {
  std::unordered_set<const Node*> seen;
  std::vector<std::pair<const Expr*, size_t>> path;  // A node, and how many of its operands are done.
  for (const Expr& root : roots) {
    if (seen.insert(root.get()).second) path.emplace_back(&root, 0);
    while (!path.empty()) {
      const Expr& expr = *path.back().first;
      if (const size_t next = path.back().second++; next == expr->operands.size()) {
        visitor(expr);
        path.pop_back();
      } else if (seen.insert(expr->operands[next].get()).second) {
        path.emplace_back(&expr->operands[next], 0);
      }
    }
  }
}

std::vector<Expr> collect(const std::vector<Expr>& roots, Kind kind) {
  std::vector<Expr> found;
  visit(roots, [&](const Expr& expr) {
    if (expr->kind == kind) found.push_back(expr);
  });
  return found;
}

}  // namespace tc::dsl
