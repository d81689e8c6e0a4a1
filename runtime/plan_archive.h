#pragma once

#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

#include "plan/plan.h"

/// Archives the members of a type. The binding names them all, so a new one breaks the build here.
#define TC_ARCHIVE(Type, ...)                  \
  template <class Archive>                     \
  void serialize(Archive& archive, Type& it) { \
    auto& [__VA_ARGS__] = it;                  \
    archive(__VA_ARGS__);                      \
  }

namespace cereal {

TC_ARCHIVE(tc::plan::TensorMap::Dimension, extent, stride, box)
TC_ARCHIVE(tc::plan::TensorMap, offset, dimensions)
TC_ARCHIVE(tc::plan::Swap, loop, bytes)
TC_ARCHIVE(tc::plan::Operand, space, slot, offset_bytes, chunk_stride_bytes, map, swap)
TC_ARCHIVE(tc::plan::Kernel, name, text, threads, shared_bytes, is_cooperative, awaits_earlier_kernels)
TC_ARCHIVE(tc::plan::Launch, kernel, blocks)
TC_ARCHIVE(tc::plan::Matrices, row_stride, column_stride, batch_stride, offset, alignment_bytes)
TC_ARCHIVE(tc::plan::MatrixProduct, factor_type, result_type, batches, rows, columns, depth, left, right,
           result, addend, bias, scale, algorithm, workspace_bytes)
TC_ARCHIVE(tc::plan::FourierTransform, type, extents, batches, is_inverse, workspace_bytes)
TC_ARCHIVE(tc::plan::ChunkLoop, extent, size, first, first_step, step_count)
TC_ARCHIVE(tc::plan::Step, action, operands, after, is_aside, scopes, description)
TC_ARCHIVE(tc::plan::Decision, name, value, suggested, candidates, presets)
TC_ARCHIVE(tc::plan::Plan, kernels, steps, chunk_loops, temporary_bytes, largest_temporary, fault_messages,
           in_place, decisions, notes)

}  // namespace cereal

// These bytes mean something only to the build that wrote them.
namespace tc::runtime {

template <class... Values>
std::string bytes_of(const Values&... values) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(values...);
  return std::move(stream).str();
}

template <class Value>
Value from_bytes(const std::string& bytes) {
  std::istringstream stream(bytes);
  Value value;
  cereal::BinaryInputArchive{stream}(value);
  return value;
}

}  // namespace tc::runtime
