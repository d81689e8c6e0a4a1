#include "autotune/protocol.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

#include "runtime/kernel_cache.h"

/// Sends the members of a type. The binding names them all, so a new one breaks the build here.
#define TC_SEND(Type, ...)                     \
  template <class Archive>                     \
  void serialize(Archive& archive, Type& it) { \
    auto& [__VA_ARGS__] = it;                  \
    archive(__VA_ARGS__);                      \
  }

namespace cereal {

TC_SEND(tc::polyhedral::Operand, space, slot, offset_bytes, chunk_stride_bytes)
TC_SEND(tc::polyhedral::Kernel, name, text, threads, shared_bytes, is_cooperative)
TC_SEND(tc::polyhedral::Launch, kernel, blocks)
TC_SEND(tc::polyhedral::Matrices, row_stride, column_stride, batch_stride, offset, alignment_bytes)
TC_SEND(tc::polyhedral::MatrixProduct, factor_type, result_type, batches, rows, columns, depth, left, right,
        result, addend, bias, scale, algorithm, workspace_bytes)
TC_SEND(tc::polyhedral::FourierTransform, type, extents, batches, is_inverse, workspace_bytes)
TC_SEND(tc::polyhedral::ChunkLoop, extent, size)
TC_SEND(tc::runtime::Toolchain, format, architecture, is_strict, checks_behaviour, checks_addresses)
TC_SEND(tc::autotune::SlotData, role, type, bytes, file_offset, skew_bytes, lead_bytes)
TC_SEND(tc::autotune::Compile, kernel, toolchain)
TC_SEND(tc::autotune::Open, device, slots, tolerance)
TC_SEND(tc::autotune::Measure, plan, images, contender_us, times_steps)
TC_SEND(tc::autotune::Reply, status, text, us, step_us)

// Of these two, only what running needs.

template <class Archive>
void serialize(Archive& archive, tc::polyhedral::Step& step) {
  archive(step.action, step.operands, step.after, step.is_aside);
}

template <class Archive>
void serialize(Archive& archive, tc::polyhedral::Plan& plan) {
  archive(plan.kernels, plan.steps, plan.chunk_loops, plan.temporary_bytes, plan.is_strict,
          plan.fault_messages);
}

}  // namespace cereal

namespace tc::autotune {
namespace {

template <class Message>
std::string bytes_of(const Message& message) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(message);
  return std::move(stream).str();
}

template <class Message>
Message message_of(const std::string& bytes) {
  std::istringstream stream(bytes);
  Message message;
  cereal::BinaryInputArchive{stream}(message);
  return message;
}

}  // namespace

std::string encode(const Request& request) { return bytes_of(request); }
std::string encode(const Reply& reply) { return bytes_of(reply); }
Request decode_request(const std::string& bytes) { return message_of<Request>(bytes); }
Reply decode_reply(const std::string& bytes) { return message_of<Reply>(bytes); }

std::string fingerprint_of(const polyhedral::Plan& plan) { return runtime::digest_of(bytes_of(plan)); }

}  // namespace tc::autotune
