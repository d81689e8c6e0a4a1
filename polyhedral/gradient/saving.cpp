#include "polyhedral/gradient/saving.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <deque>
#include <vector>

#include "dsl/algebra/rewrite.h"
#include "dsl/op_table.h"
#include "tc/error.h"

namespace tc::polyhedral {
namespace {

/// A term of a sum takes as long as moving this much. With it, products of up to 256 terms are computed
/// again.
constexpr double kBytesPerTerm = 1.0 / 80;
/// A loop is run again only for a history that is too large to save.
constexpr double kBytesPerLoop = 1e14;
/// The hidden layer of a transformer's block is about this much larger than its arguments.
constexpr double kLargestSaved = 4;

/// Edges with capacities between numbered nodes.
class Network {
 public:
  static constexpr size_t kSource = 0;
  static constexpr size_t kSink = 1;

  explicit Network(size_t nodes) : residual_(nodes) {}

  void connect(size_t from, size_t to, double capacity) {
    residual_[from][to] += capacity;
    residual_[to].try_emplace(from, 0);
  }

  /// The nodes on the sink's side of the minimum cut that is nearest to the sink.
  std::map<size_t, size_t> cut() {
    for (;;) {
      std::map<size_t, size_t> next = paths_to_sink();
      if (!next.contains(kSource)) return next;
      double flow = HUGE_VAL;
      for (size_t node = kSource; node != kSink; node = next[node])
        flow = std::min(flow, residual_[node][next[node]]);
      for (size_t node = kSource; node != kSink; node = next[node]) {
        residual_[node][next[node]] -= flow;
        residual_[next[node]][node] += flow;
      }
    }
  }

 private:
  /// For each node that can still reach the sink, the next one on a shortest path.
  std::map<size_t, size_t> paths_to_sink() {
    std::map<size_t, size_t> next{{kSink, kSink}};
    for (std::deque<size_t> pending{kSink}; !pending.empty() && !next.contains(kSource);
         pending.pop_front()) {
      for (const auto& edge : residual_[pending.front()]) {
        if (residual_[edge.first][pending.front()] > 0 && next.emplace(edge.first, pending.front()).second)
          pending.push_back(edge.first);
      }
    }
    return next;
  }

  std::vector<std::map<size_t, double>> residual_;
};

double elements_in(const Writer& writer, TensorId tensor) {
  return static_cast<double>(count_of_elements(writer.shape_of(tensor)).typical());
}

double bytes_in(const Writer& writer, TensorId tensor) {
  return elements_in(writer, tensor) * dsl::size_in_bytes(writer.info_of(tensor).type);
}

/// A map costs nothing, since it is fused with its reader.
double bytes_to_compute(const Writer& writer, const Version& version) {
  const dsl::Statement& statement = version.statement;
  if (!version.looped.empty()) return kBytesPerLoop;
  if (!statement.reduction && statement.times.empty()) return 0;
  double bytes = points_of(statement.indices) * kBytesPerTerm;
  for (const TensorId source : version.sources()) bytes += bytes_in(writer, source);
  return bytes;
}

/// The versions from which an extreme is picked. Rounded, they would have other winners.
std::set<TensorId> contestants_in(const Versions& versions) {
  std::set<TensorId> contestants;
  for (auto version = versions.all().rbegin(); version != versions.all().rend(); ++version) {
    const std::optional<Op> reduction = version->statement.reduction;
    if ((reduction && info_of(*reduction).has(dsl::trait::kExtreme)) ||
        (!version->is_contraction && contestants.contains(version->tensor)))
      contestants.merge(version->sources());
  }
  return contestants;
}

/// That of the product in `version`, or of the one that it maps to a result: it may be saved in its place.
std::optional<Type> operand_type_behind(const Versions& versions, const Version& version) {
  const Version* const product = versions.product_behind(version);
  return product != nullptr && versions.readers_of(version.tensor).empty() ? product->operand_type
                                                                           : version.operand_type;
}

}  // namespace

std::map<TensorId, Type> choose_saved(const Writer& writer, const Versions& versions,
                                      const std::set<TensorId>& wanted,
                                      const std::map<TensorId, Type>& outputs, bool saves_temporaries) {
  const std::vector<Version>& all = versions.all();
  const std::set<TensorId> contestants = contestants_in(versions);
  // A version has two nodes. On the sink's side, the first is computed again, and the second is at hand.
  const auto computed = [](size_t position) { return 2 + 2 * position; };
  const auto at_hand = [](size_t position) { return 3 + 2 * position; };
  std::set<TensorId> arguments;
  for (const Version& version : all) {
    for (const TensorId source : version.sources()) {
      if (source != version.old) arguments.insert(source);
    }
  }
  for (const Version& version : all) arguments.erase(version.tensor);
  for (const auto& output : outputs) arguments.insert(output.first);
  double largest = 0;
  for (const TensorId tensor : arguments) largest += kLargestSaved * elements_in(writer, tensor);

  Network network(computed(all.size()));
  std::vector<Type> types;
  for (size_t position = 0; position < all.size(); ++position) {
    const TensorId tensor = all[position].tensor;
    const auto output = outputs.find(tensor);
    // A product of 16-bit operands is kept in their type, as in PyTorch, unless that could newly overflow.
    const std::optional<Type> narrow = operand_type_behind(versions, all[position]);
    const bool may_narrow =
        narrow && !contestants.contains(tensor) &&
        (narrow == Type::bfloat16 || (output != outputs.end() && output->second == narrow));
    types.push_back(may_narrow ? *narrow : writer.info_of(tensor).type);
    const double elements = elements_in(writer, tensor);
    double bytes =
        elements > largest || !saves_temporaries ? HUGE_VAL : 2 * elements * dsl::size_in_bytes(types.back());
    if (output != outputs.end() && output->second == types.back()) bytes = std::min(bytes, 1.0);
    network.connect(Network::kSource, computed(position), bytes_to_compute(writer, all[position]));
    network.connect(computed(position), at_hand(position), elements > 0 ? bytes : HUGE_VAL);
    for (const size_t reader : versions.readers_of(tensor))
      network.connect(at_hand(position), computed(reader), HUGE_VAL);
    if (wanted.contains(tensor)) network.connect(at_hand(position), Network::kSink, HUGE_VAL);
  }

  const std::map<size_t, size_t> backward = network.cut();
  std::map<TensorId, Type> saved;
  for (size_t position = 0; position < all.size(); ++position) {
    if (backward.contains(at_hand(position)) && !backward.contains(computed(position)))
      saved[all[position].tensor] = types[position];
  }
  return saved;
}

std::map<std::string, Saved> savable_by_name(const Writer& writer, const Versions& versions) {
  std::string outline;
  for (const Version& version : versions.all()) {
    const dsl::TensorInfo info = writer.info_of(version.tensor);
    const std::optional<Op> reduction = version.statement.reduction;
    outline += fmt::format("{} {} {} {};", info.name, info.shape.size(),
                           reduction ? info_of(*reduction).name : "=", version.looped.empty());
  }
  const size_t digest = std::hash<std::string>{}(outline);
  std::map<std::string, Saved> savable;
  for (size_t position = 0; position < versions.all().size(); ++position) {
    const TensorId tensor = versions.all()[position].tensor;
    dsl::TensorInfo info = writer.info_of(tensor);
    std::erase_if(info.name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
    for (const Type type : {info.type, info.type == Type::float32 ? Type::bfloat16 : info.type}) {
      const auto tag = static_cast<uint32_t>(
          std::hash<std::string>{}(fmt::format("{} {} {}", digest, position, dsl::sized_name_of(type))));
      const std::string name = fmt::format("{}_{:08x}", info.name, tag);
      if (savable.try_emplace(name, tensor, type).first->second != Saved(tensor, type))
        throw InternalError("two temporaries have the name " + name);
    }
  }
  return savable;
}

}  // namespace tc::polyhedral
