#include "autotune/protocol.h"

#include "runtime/compilers/kernel_cache.h"
#include "runtime/plan_archive.h"

namespace cereal {

TC_ARCHIVE(tc::runtime::Toolchain, format, architecture, checks_behaviour, checks_addresses, vector_bytes)
TC_ARCHIVE(tc::autotune::SlotData, role, type, bytes, file_offset, skew_bytes, lead_bytes)
TC_ARCHIVE(tc::autotune::Compile, kernel, toolchain)
TC_ARCHIVE(tc::autotune::Open, device, slots, tolerance)
TC_ARCHIVE(tc::autotune::Measure, plan, images, contender_us, times_steps)
TC_ARCHIVE(tc::autotune::Reply, status, text, us, step_us)

}  // namespace cereal

namespace tc::autotune {

std::string encode(const Request& request) { return runtime::bytes_of(request); }
std::string encode(const Reply& reply) { return runtime::bytes_of(reply); }
Request decode_request(const std::string& bytes) { return runtime::from_bytes<Request>(bytes); }
Reply decode_reply(const std::string& bytes) { return runtime::from_bytes<Reply>(bytes); }

std::string fingerprint_of(const plan::Plan& plan) {
  std::string bytes = runtime::bytes_of(plan.kernels, plan.chunk_loops, plan.temporary_bytes);
  for (const plan::Step& step : plan.steps)
    bytes += runtime::bytes_of(step.action, step.operands, step.after, step.is_aside);
  return runtime::digest_of(bytes);
}

}  // namespace tc::autotune
