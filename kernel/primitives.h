#pragma once

#include <cstdint>
#include <string_view>

namespace tc::kernel {

/// What a kernel does besides computing, loading and storing. Its arguments are listed after any parameters,
/// which are known at compile time.
enum class Primitive : uint8_t {
  barrier,
  meet_warp,      ///< A barrier for one warp.
  shuffle,        ///< A value, and the lane to take it from.
  shuffle_xor,    ///< A value, and the bits in which that lane differs.
  shuffle_up,     ///< A value, and how far below that lane is.
  interleave,     ///< Of the `cpu` device: two values, and which half of the lanes to take from each in turn.
  take_pending,   ///< A register of flags. Clears one in the warp: gives `32 * bit + lane`, or -1.
  copy,           ///< A count; a shared address, a global one, and a `bool` without which it copies zeros.
  commit_copies,  ///< Closes a group of copies.
  await_copies,   ///< How many groups may still be in flight.
  prefetch,       ///< A global address that will soon be loaded.
  take_limbs,     ///< Two `float` registers. Takes their nearest `bfloat16` values out, and gives those as a
                  ///< word.
  load_matrices,  ///< Whether to transpose; the address of four words, and this lane's shared one.
  multiply_fragments,  ///< The element type; the addresses of four totals, four left words and two right
                       ///< ones.
  multiply_tiles,      ///< The element type; four registers to add to, four words of rows and two of columns.
  atomic_add,          ///< The type; an address and a value. So too the next five.
  atomic_multiply,
  atomic_min,
  atomic_max,
  atomic_minimum,
  atomic_maximum,
  fetch_add,    ///< An address, and what to add there. Gives the earlier value. Takes subnormals for 0.
  await_count,  ///< The address of a counter, and the value to wait for.
  arrive,       ///< The address of a counter, which goes up once this thread's stores are visible.
  report,       ///< The number of a fault's message, and the value for it.

  // Of sm_90. A phased barrier is a `uint64` in shared memory. The first argument of the next five is one.
  start_phases,            ///< How many arrivals end each phase.
  end_phase,               ///< One arrival.
  end_phase_after_copies,  ///< One arrival, once this thread's copies have ended.
  expect_bytes,            ///< So many must come by `copy_box` before the phase ends.
  await_phase,             ///< The parity of the phase that must have ended.
  copy_box,           ///< A shared address, a phased barrier, a tensor map, and the coordinates of the box.
  release_registers,  ///< How many each thread of this warpgroup keeps.
  claim_registers,    ///< How many it needs.
  show_to_engines,    ///< Lets products and `copy_box` see what this thread sees in shared memory.
  describe_tile,      ///< A shared address, and the bytes of a panel and of its rows. Gives a `uint64`.
  begin_products,
  /// The element type, the columns, and whether the left and the right factor are transposed; the totals'
  /// address, whether to add to them, the right descriptor, and the left one or four words.
  start_product,
  commit_products,  ///< Closes a group of products.
  await_products,   ///< How many groups may still be running.
  settle,           ///< A count; the address of so many totals, whose products have ended.
  store_matrices,   ///< This lane's shared address, and four words.
  start_adding,  ///< A global address, a shared one, and how many bytes of `float` values to add there from
                 ///< here.
  await_adding,  ///< Until all that this thread has started have read their values.
};

/// The threads that must come to a primitive together.
enum class Meeting : uint8_t { none, warp, block };

struct PrimitiveInfo {
  Primitive primitive = Primitive::barrier;
  std::string_view name;  ///< In CUDA, or in the prelude.
  Meeting meeting = Meeting::none;
  int changed_registers = 0;  ///< It assigns to so many of its first arguments.
  bool changes_memory = false;
  bool takes_fault_record = false;
};

[[nodiscard]] const PrimitiveInfo& info_of(Primitive primitive);

}  // namespace tc::kernel
