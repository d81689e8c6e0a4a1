#include "kernel/primitives.h"

#include <algorithm>
#include <array>

namespace tc::kernel {
namespace {

constexpr auto kPrimitives = std::to_array<PrimitiveInfo>({
    {Primitive::barrier, "__syncthreads", Meeting::block, 0, true},
    {Primitive::meet_warp, "__syncwarp", Meeting::warp, 0, true},
    {Primitive::shuffle, "tc_shuffle", Meeting::warp},
    {Primitive::shuffle_xor, "tc_shuffle_xor", Meeting::warp},
    {Primitive::shuffle_up, "tc_shuffle_up", Meeting::warp},
    {Primitive::interleave, "interleave", Meeting::warp},
    {Primitive::take_pending, "tc_take_pending", Meeting::warp, 1},
    {Primitive::copy, "tc_copy", Meeting::none, 0, true},
    {Primitive::commit_copies, "tc_commit_copies", Meeting::none, 0, true},
    {Primitive::await_copies, "tc_await_copies", Meeting::none, 0, true},
    {Primitive::prefetch, "tc_prefetch"},
    {Primitive::take_limbs, "tc_take_limbs", Meeting::none, 2},
    {Primitive::load_matrices, "tc_load_matrices", Meeting::warp, 0, true},
    {Primitive::multiply_fragments, "tc_multiply_fragments", Meeting::warp, 0, true},
    {Primitive::multiply_tiles, "tc_multiply_tiles", Meeting::warp, 4},
    {Primitive::atomic_add, "tc_atomic_add", Meeting::none, 0, true},
    {Primitive::atomic_multiply, "tc_atomic_multiply", Meeting::none, 0, true},
    {Primitive::atomic_min, "tc_atomic_min", Meeting::none, 0, true},
    {Primitive::atomic_max, "tc_atomic_max", Meeting::none, 0, true},
    {Primitive::atomic_minimum, "tc_atomic_minimum", Meeting::none, 0, true},
    {Primitive::atomic_maximum, "tc_atomic_maximum", Meeting::none, 0, true},
    {Primitive::fetch_add, "atomicAdd", Meeting::none, 0, true},
    {Primitive::await_count, "tc_await", Meeting::none, 0, true},
    {Primitive::arrive, "tc_arrive", Meeting::none, 0, true},
    {Primitive::report, "tc_report", Meeting::none, 0, false, true},
    {Primitive::start_phases, "tc_start_phases"},
    {Primitive::end_phase, "tc_end_phase", Meeting::none, 0, true},
    {Primitive::end_phase_after_copies, "tc_end_phase_after_copies"},
    {Primitive::expect_bytes, "tc_expect_bytes"},
    {Primitive::copy_box, "tc_copy_box", Meeting::none, 0, true},
    {Primitive::await_phase, "tc_await_phase", Meeting::none, 0, true},
    {Primitive::release_registers, "tc_release_registers", Meeting::warp},
    {Primitive::claim_registers, "tc_claim_registers", Meeting::warp},
    {Primitive::show_to_engines, "tc_show_to_engines"},
    {Primitive::describe_tile, "tc_describe_tile"},
    {Primitive::begin_products, "tc_begin_products", Meeting::warp},
    {Primitive::start_product, "tc_start_product", Meeting::warp, 0, true},
    {Primitive::commit_products, "tc_commit_products", Meeting::warp},
    {Primitive::await_products, "tc_await_products", Meeting::warp, 0, true},
    {Primitive::settle, "tc_settle", Meeting::none, 0, true},
    {Primitive::store_matrices, "tc_store_matrices", Meeting::warp, 0, true},
    {Primitive::start_adding, "tc_start_adding", Meeting::none, 0, true},
    {Primitive::await_adding, "tc_await_adding", Meeting::none, 0, true},
});

}  // namespace

const PrimitiveInfo& info_of(Primitive primitive) {
  return kPrimitives.at(std::ranges::find(kPrimitives, primitive, &PrimitiveInfo::primitive) -
                        kPrimitives.begin());
}

}  // namespace tc::kernel
